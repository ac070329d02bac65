#include "pytorch_tensor.h"

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <utility>

#include "format/zip.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

using Values = std::span<const Pickle::Value>;

constexpr auto kStorageTypes = std::to_array<std::pair<std::string_view, DataType>>({
    {"BoolStorage", DataType::kBool},
    {"CharStorage", DataType::kInt8},
    {"ShortStorage", DataType::kInt16},
    {"IntStorage", DataType::kInt32},
    {"LongStorage", DataType::kInt64},
    {"ByteStorage", DataType::kUint8},
    {"UntypedStorage", DataType::kUint8},
    {"HalfStorage", DataType::kFloat16},
    {"BFloat16Storage", DataType::kBfloat16},
    {"FloatStorage", DataType::kFloat32},
    {"DoubleStorage", DataType::kFloat64},
    {"ComplexFloatStorage", DataType::kComplex64},
    {"ComplexDoubleStorage", DataType::kComplex128},
    {"QInt8Storage", DataType::kInt8},
    {"QUInt8Storage", DataType::kUint8},
    {"QUInt4x2Storage", DataType::kUint8},
    {"QInt32Storage", DataType::kInt32},
});

// What to say of the tensors that other functions of PyTorch rebuild.
constexpr auto kUnservedTensors = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"_rebuild_sparse_tensor", "a sparse tensor: save its to_dense()"},
    {"_rebuild_qtensor", "a quantized tensor: save its int_repr() or dequantize()"},
    {"_rebuild_meta_tensor_no_storage", "a meta tensor, which has no elements"},
    {"_rebuild_nested_tensor", "a nested tensor, which has no one shape"},
});

absl::Status MalformedTensor() {
  return Error(ErrorReason::kDamagedFile, "the pickle's description of it is malformed");
}

// Returns the name of a global within one of PyTorch's modules, and otherwise nothing.
std::string_view TorchNameOf(const Pickle& pickle, Pickle::Value global) {
  const std::string_view text = pickle.TextOf(global);
  return text.starts_with("torch.") ? text.substr(text.rfind('.') + 1) : "";
}

// Sets the tensor's strides, unless a layout can say them, and returns its extent in elements.
std::optional<int64_t> SetStrides(const Shape& strides, Layout& layout, Packing& packing) {
  const Shape& shape = layout.spec.shape();
  const int width = ByteWidth(layout.spec.type());
  if (layout.spec.element_count() == 0) return 0;
  std::optional<int64_t> extent = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::optional<int64_t> reach = CheckedMultiply(shape[axis] - 1, strides[axis]);
    extent = reach ? CheckedAdd(*extent, *reach) : std::nullopt;
    if (!extent || !CheckedMultiply(*extent, width)) return std::nullopt;
    packing.byte_strides.push_back(shape[axis] > 1 ? strides[axis] * width : 0);
  }
  for (const AxisOrder order : {AxisOrder::kRowMajor, AxisOrder::kColumnMajor}) {
    PerAxis<int64_t> dense = Layout{layout.spec, order}.ByteStrides();
    for (size_t axis = 0; axis < shape.size(); ++axis) dense[axis] *= shape[axis] > 1 ? 1 : 0;
    if (dense != packing.byte_strides) continue;
    layout.axis_order = order;
    packing.byte_strides.clear();
    break;
  }
  return extent;
}

// PyTorch conjugates and negates lazily, and saves the flags with the unchanged storage.
absl::Status SetSigns(const Pickle& pickle, Values flags, DataType type, Packing& packing) {
  const bool is_complex = TraitsOf(type).kind == TypeKind::kComplex;
  for (size_t i = 0; i + 1 < std::min<size_t>(flags.size(), 16); i += 2) {
    const std::string_view flag = flags[i + 1].number != 0 ? pickle.TextOf(flags[i]) : "";
    if (flag == "neg") packing.negates_real = !packing.negates_real;
    if (is_complex && (flag == "neg" || flag == "conj"))
      packing.negates_imaginary = !packing.negates_imaginary;
  }
  if (!packing.negates_real || (TraitsOf(type).exponent_bits > 0 && ByteWidth(type) > 1))
    return absl::OkStatus();
  return Error(ErrorReason::kUnsupportedType, "it is a negated view of %s: save its resolve_neg()",
               NameOf(type));
}

// The arguments are a storage, an offset, a shape and strides; from version 2 on, two that concern
// gradients; in version 3, a type; and then perhaps flags.
absl::StatusOr<StoredTensor> ParsePlainTensor(const Pickle& pickle, Values arguments, bool has_type,
                                              std::endian byte_order, StorageFinder find) {
  if (arguments.size() < (has_type ? 7 : 4) || !arguments[1].is_count()) return MalformedTensor();
  TS_ASSIGN_OR_RETURN(const TorchStorage storage,
                      ParseTorchStorage(pickle, pickle.NodeOf(arguments[0])));
  TS_ASSIGN_OR_RETURN(const DataType type,
                      has_type ? ParseTorchType(pickle, arguments[6]) : storage.type);
  TS_ASSIGN_OR_RETURN(const Shape shape, ParseTorchSize(pickle, arguments[2]));
  TS_ASSIGN_OR_RETURN(const Shape strides, ParseTorchSize(pickle, arguments[3]));
  absl::StatusOr<TensorSpec> spec = TensorSpec::Make(type, shape);
  if (!spec.ok() || shape.size() != strides.size()) return MalformedTensor();
  TS_ASSIGN_OR_RETURN(const ZipMember member, find(storage.key));

  StoredTensor tensor{{*std::move(spec), AxisOrder::kRowMajor, byte_order}};
  Packing packing;
  const std::optional<int64_t> extent = SetStrides(strides, tensor.layout, packing);
  const std::optional<int64_t> first =
      extent == 0 ? 0 : CheckedAdd(storage.first_element, arguments[1].number);
  if (!extent || !first || *first > member.bytes / ByteWidth(type) - *extent) {
    return Error(
        ErrorReason::kDamagedFile,
        "it is a view of %s from element %d, which reaches outside its storage of %d bytes",
        tensor.layout.spec.ToString(), arguments[1].number, member.bytes);
  }
  tensor.byte_offset = *first * ByteWidth(type);
  if (const size_t flags = has_type ? 7 : 6; arguments.size() > flags)
    TS_RETURN_IF_ERROR(SetSigns(pickle, pickle.NodeOf(arguments[flags]).pairs, type, packing));
  if (!packing.byte_strides.empty() || packing.negates_real || packing.negates_imaginary)
    tensor.packing = std::make_shared<const Packing>(std::move(packing));
  return WithinUncheckedMember(std::move(tensor), member);
}

}  // namespace

absl::StatusOr<Shape> ParseTorchSize(const Pickle& pickle, Pickle::Value size) {
  const Values call = pickle.NodeOf(pickle.NodeOf(size).arguments).items;
  const Values items = pickle.NodeOf(call.size() == 1 ? call[0] : size).items;
  if (items.size() > kMaxRank)
    return Error(ErrorReason::kLimitExceeded, "its rank is above the limit of %d", kMaxRank);
  if (size.kind != Pickle::Value::Kind::kNode ||
      !std::ranges::all_of(items, &Pickle::Value::is_count))
    return MalformedTensor();
  Shape counts;
  for (const Pickle::Value item : items) counts.push_back(item.number);
  return counts;
}

absl::StatusOr<DataType> ParseTorchType(const Pickle& pickle, Pickle::Value global) {
  if (auto type = ParseDataType(TorchNameOf(pickle, global)); type.ok()) return type;
  return Error(ErrorReason::kUnsupportedType, "the type %s is not supported",
               Quote(pickle.TextOf(global)));
}

// The id is "storage", a class, a key, a device, a length and, in the legacy layout, a part.
absl::StatusOr<TorchStorage> ParseTorchStorage(const Pickle& pickle, const Pickle::Node& id) {
  const Values fields = pickle.NodeOf(id.arguments).items;
  if (!id.is_persistent_id || fields.size() < 5 || pickle.TextOf(fields[0]) != "storage")
    return MalformedTensor();
  const auto* known = std::ranges::find(kStorageTypes, TorchNameOf(pickle, fields[1]),
                                        [](const auto& row) { return row.first; });
  if (known == kStorageTypes.end())
    return Error(ErrorReason::kUnsupportedType, "the type %s is not supported",
                 Quote(pickle.TextOf(fields[1])));
  const Values part = fields.size() > 5 ? pickle.NodeOf(fields[5]).items : Values();
  if (part.size() > 1 && !part[1].is_count()) return MalformedTensor();
  return TorchStorage{pickle.TextOf(fields[2]), known->second,
                      part.size() > 1 ? part[1].number : 0};
}

std::optional<absl::StatusOr<StoredTensor>> ParseTorchTensor(const Pickle& pickle,
                                                             const Pickle::Node& node,
                                                             std::endian byte_order,
                                                             StorageFinder find) {
  constexpr int kMaxWrappers = 4;
  std::string_view function = TorchNameOf(pickle, node.callable);
  if (!function.starts_with("_rebuild_") && function != "Parameter") return std::nullopt;
  Values arguments = pickle.NodeOf(node.arguments).items;
  // Parameters, subclasses and tensors from some devices wrap a plain tensor.
  for (int i = 0; i < kMaxWrappers && !arguments.empty(); ++i) {
    if (function.starts_with("_rebuild_from_type") && arguments.size() > 2) {
      function = TorchNameOf(pickle, arguments[0]);
      arguments = pickle.NodeOf(arguments[2]).items;
    } else if (function.starts_with("_rebuild_parameter") || function == "Parameter" ||
               function == "_rebuild_device_tensor_from_cpu_tensor") {
      const Pickle::Node& wrapped = pickle.NodeOf(arguments[0]);
      function = TorchNameOf(pickle, wrapped.callable);
      arguments = pickle.NodeOf(wrapped.arguments).items;
    }
  }
  if (function == "_rebuild_tensor" || function == "_rebuild_tensor_v2" ||
      function == "_rebuild_tensor_v3")
    return ParsePlainTensor(pickle, arguments, function.ends_with('3'), byte_order, find);
  for (const auto& [name, remark] : kUnservedTensors) {
    if (name == function) return Error(ErrorReason::kUnsupportedType, "it is %s", remark);
  }
  return Error(ErrorReason::kUnsupportedType, "it is no plain tensor, but made by %s",
               Quote(function));
}

}  // namespace tensorslice::format
