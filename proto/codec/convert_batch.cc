// The conversions of tensors, operations and batches.
#include <algorithm>
#include <limits>
#include <utility>

#include "convert_steps.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/overloaded.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "wire/convert.h"

namespace tensorslice::wire {
namespace {

using enum ErrorReason;
using Integers = google::protobuf::RepeatedField<int64_t>;

// The wire's enum lists the same values in the same order, after its "unspecified".
static_assert(v1::Framework_MAX == static_cast<int>(Framework::kPytorch) + 1);

template <typename Values>
void Assign(Integers* field, const Values& values) {
  field->Add(values.begin(), values.end());
}

std::vector<int64_t> ListOf(const Integers& values) { return {values.begin(), values.end()}; }

// `Message` is v1::Tensor or v1::TensorSpec, which name these fields alike.
template <typename Message>
void EncodeSpec(const TensorSpec& spec, Message& out) {
  out.set_data_type(Encode(spec.type()));
  Assign(out.mutable_shape(), spec.shape());
  if (IsText(spec.type())) out.set_text_length(static_cast<int32_t>(spec.text_length()));
}

template <typename Message>
absl::StatusOr<TensorSpec> DecodeSpec(const Message& spec) {
  TS_ASSIGN_OR_RETURN(const DataType type, Decode(spec.data_type()));
  const bool has_length = IsText(type) || spec.text_length() != 0;
  return TensorSpec::Make(type, Shape(spec.shape().begin(), spec.shape().end()),
                          has_length ? spec.text_length() : 1);
}

absl::StatusOr<Range> DecodeRange(const v1::Range& fields) {
  Range range;
  TS_ASSIGN_OR_RETURN(range.start, Decode(fields.start(), "the range's start"));
  TS_ASSIGN_OR_RETURN(range.limit, Decode(fields.limit(), "the range's limit"));
  TS_ASSIGN_OR_RETURN(range.delta, Decode(fields.delta(), "the range's delta"));
  TS_ASSIGN_OR_RETURN(range.type, Decode(fields.data_type()));
  if (!v1::Framework_IsValid(fields.like())) {
    return Error(kMalformedMessage, "unknown framework %d", static_cast<int>(fields.like()));
  }
  if (fields.like() != v1::FRAMEWORK_UNSPECIFIED) {
    range.like = static_cast<Framework>(fields.like() - 1);
  }
  return range;
}

// A visitor that writes an operation's kind to `out`.
struct OperationEncoder {
  void operator()(const SliceOperation& slice) const { std::visit(*this, slice); }

  void operator()(const Index& index) const { Encode(index, *out.mutable_index()); }

  void operator()(const StridedSlice& slice) const {
    v1::StridedSlice& fields = *out.mutable_strided_slice();
    Assign(fields.mutable_begin(), slice.begin);
    Assign(fields.mutable_end(), slice.end);
    Assign(fields.mutable_strides(), slice.strides);
    fields.set_begin_mask(slice.begin_mask);
    fields.set_end_mask(slice.end_mask);
    fields.set_ellipsis_mask(slice.ellipsis_mask);
    fields.set_new_axis_mask(slice.new_axis_mask);
    fields.set_shrink_axis_mask(slice.shrink_axis_mask);
  }

  void operator()(const OnnxSlice& slice) const {
    v1::OnnxSlice& fields = *out.mutable_onnx_slice();
    Assign(fields.mutable_starts(), slice.starts);
    Assign(fields.mutable_ends(), slice.ends);
    Assign(fields.mutable_axes(), slice.axes);
    Assign(fields.mutable_steps(), slice.steps);
  }

  void operator()(const ArmSlice& slice) const {
    v1::ArmSlice& fields = *out.mutable_arm_slice();
    Assign(fields.mutable_starts(), slice.starts);
    Assign(fields.mutable_ends(), slice.ends);
  }

  void operator()(const Range& range) const {
    v1::Range& fields = *out.mutable_range();
    Encode(range.start, *fields.mutable_start());
    Encode(range.limit, *fields.mutable_limit());
    Encode(range.delta, *fields.mutable_delta());
    fields.set_data_type(Encode(range.type));
    fields.set_like(static_cast<v1::Framework>(static_cast<int>(range.like) + 1));
  }

  v1::Operation& out;
};

absl::StatusOr<Operation> DecodeKind(const v1::Operation& operation) {
  switch (operation.kind_case()) {
    case v1::Operation::kIndex: {
      TS_ASSIGN_OR_RETURN(IndexStep index, Decode(operation.index()));
      Operation out;
      if (!index.terms.empty()) out.steps.emplace_back(std::move(index));
      return out;
    }
    case v1::Operation::kIndexText: {
      TS_ASSIGN_OR_RETURN(Steps steps, ParseSteps(operation.index_text()));
      return Operation{.steps = std::move(steps)};
    }
    case v1::Operation::kStridedSlice: {
      const v1::StridedSlice& slice = operation.strided_slice();
      return Operation{StridedSlice{ListOf(slice.begin()), ListOf(slice.end()),
                                    ListOf(slice.strides()), slice.begin_mask(), slice.end_mask(),
                                    slice.ellipsis_mask(), slice.new_axis_mask(),
                                    slice.shrink_axis_mask()}};
    }
    case v1::Operation::kOnnxSlice: {
      const v1::OnnxSlice& slice = operation.onnx_slice();
      return Operation{OnnxSlice{ListOf(slice.starts()), ListOf(slice.ends()), ListOf(slice.axes()),
                                 ListOf(slice.steps())}};
    }
    case v1::Operation::kArmSlice:
      return Operation{
          ArmSlice{ListOf(operation.arm_slice().starts()), ListOf(operation.arm_slice().ends())}};
    case v1::Operation::kRange: {
      TS_ASSIGN_OR_RETURN(const Range range, DecodeRange(operation.range()));
      return Operation{range};
    }
    case v1::Operation::KIND_NOT_SET:
      break;
  }
  if (operation.steps().empty()) return NotSetError("the operation's kind");
  return Operation{Index()};
}

absl::Status DecodeOperation(const v1::Operation& operation, Operation& out) {
  TS_ASSIGN_OR_RETURN(out, DecodeKind(operation));
  out.source = operation.source();
  if (operation.steps_size() > kMaxSteps)
    return Error(kLimitExceeded, "a view may have at most %d steps, not %d", kMaxSteps,
                 operation.steps_size());
  for (const v1::Step& step : operation.steps()) {
    TS_ASSIGN_OR_RETURN(out.steps.emplace_back(), Decode(step));
  }
  return absl::OkStatus();
}

void EncodeTensor(const TensorView& view, v1::Tensor& out) {
  EncodeSpec(view.spec(), out);
  std::string& data = *out.mutable_data();
  data.resize(view.spec().byte_count());
  view.ReadDense(0, std::as_writable_bytes(std::span(data)));
}

absl::StatusOr<BatchSource> DecodeSource(const v1::Source& source) {
  switch (source.kind_case()) {
    case v1::Source::kTensor:
      return FromProto(source.tensor());
    case v1::Source::kStored:
      return Stored{source.stored().name(), source.stored().version(), JoinOf(source.stored())};
    case v1::Source::kSpec:
      return FromProto(source.spec());
    case v1::Source::KIND_NOT_SET:
      break;
  }
  return NotSetError("the source's kind");
}

absl::Status CheckCounts(int64_t sources, int64_t operations) {
  if (sources <= kMaxSources && operations <= kMaxOperations) return absl::OkStatus();
  return Error(kLimitExceeded,
               "a batch may have at most %d operations and %d sources, not %d and %d",
               kMaxOperations, kMaxSources, operations, sources);
}

}  // namespace

absl::Status CheckText(std::string_view what, std::string_view text) {
  if (IsUtf8(text)) return absl::OkStatus();
  return Error(kInvalidName, "the %s %s is not valid UTF-8", what, Quote(text));
}

v1::TensorSpec ToProto(const TensorSpec& spec) {
  v1::TensorSpec out;
  EncodeSpec(spec, out);
  return out;
}

absl::StatusOr<TensorSpec> FromProto(const v1::TensorSpec& spec) { return DecodeSpec(spec); }

absl::StatusOr<TensorView> FromProto(const v1::Tensor& tensor) {
  TS_ASSIGN_OR_RETURN(TensorSpec spec, DecodeSpec(tensor));
  return TensorView::Make(Layout{std::move(spec)}, std::as_bytes(std::span(tensor.data())));
}

absl::Status Encode(const Stored& tensor, v1::StoredTensor& out) {
  TS_RETURN_IF_ERROR(CheckText("name", tensor.name));
  TS_RETURN_IF_ERROR(CheckText("version", tensor.version));
  out.set_name(tensor.name);
  out.set_version(tensor.version);
  return tensor.join ? Encode(*tensor.join, *out.mutable_join()) : absl::OkStatus();
}

absl::Status Encode(const Concat& join, v1::Join& out) {
  TS_RETURN_IF_ERROR(CheckText("name", join.name));
  TS_RETURN_IF_ERROR(CheckText("dimension name", join.axis.name));
  out.set_name(join.name);
  out.set_axis(join.axis.position);
  out.set_dimension(join.axis.name);
  out.set_new_axis(join.axis.is_new);
  for (const Stored& member : join.members) TS_RETURN_IF_ERROR(Encode(member, *out.add_members()));
  return absl::OkStatus();
}

Concat FromProto(const v1::Join& join) {
  Concat out{join.name(), {join.axis(), join.dimension(), join.new_axis()}};
  out.members.reserve(join.members_size());
  for (const v1::StoredTensor& member : join.members())
    out.members.push_back({member.name(), member.version(), JoinOf(member)});
  return out;
}

absl::StatusOr<v1::Batch> ToProto(const Batch& batch,
                                  const std::function<bool(const TensorView&)>& send_inline) {
  TS_RETURN_IF_ERROR(CheckCounts(std::ssize(batch.sources), std::ssize(batch.operations)));
  v1::Batch out;
  for (const BatchSource& source : batch.sources) {
    v1::Source& fields = *out.add_sources();
    if (const auto* stored = std::get_if<Stored>(&source)) {
      TS_RETURN_IF_ERROR(Encode(*stored, *fields.mutable_stored()));
    } else if (const auto* view = std::get_if<TensorView>(&source); view == nullptr) {
      EncodeSpec(std::get<TensorSpec>(source), *fields.mutable_spec());
    } else if (send_inline(*view)) {
      EncodeTensor(*view, *fields.mutable_tensor());
    } else {
      EncodeSpec(view->spec(), *fields.mutable_spec());
    }
  }
  for (const Operation& operation : batch.operations) {
    v1::Operation& fields = *out.add_operations();
    // A position that the field cannot hold must stay out of range.
    fields.set_source(std::in_range<uint32_t>(operation.source)
                          ? static_cast<uint32_t>(operation.source)
                          : std::numeric_limits<uint32_t>::max());
    std::visit(OperationEncoder{fields}, operation.kind);
    for (const Step& step : operation.steps) Encode(step, *fields.add_steps());
  }
  return out;
}

absl::StatusOr<Batch> FromProto(const v1::Batch& batch) {
  TS_RETURN_IF_ERROR(CheckCounts(batch.sources_size(), batch.operations_size()));
  Batch out;
  for (int i = 0; i < batch.sources_size(); ++i) {
    absl::StatusOr<BatchSource> source = DecodeSource(batch.sources(i));
    if (!source.ok()) return BlameSource(source.status(), i, batch.sources_size());
    out.sources.push_back(*std::move(source));
  }
  out.operations.resize(batch.operations_size());
  for (int i = 0; i < batch.operations_size(); ++i) {
    const absl::Status status = DecodeOperation(batch.operations(i), out.operations[i]);
    if (!status.ok()) return BlameOperation(status, i, batch.operations_size());
  }
  return out;
}

}  // namespace tensorslice::wire
