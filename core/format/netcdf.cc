// Classic netCDF is a big-endian header and then each variable's elements. The variables along
// the one unlimited dimension come last, interleaved: a record has one row of each.
#include "format/netcdf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <utility>

#include "field_reader.h"
#include "format/attribute_set.h"
#include "tensorslice/catalog.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

absl::Status DamagedHeader(std::string_view problem) {
  return Error(ErrorReason::kDamagedFile, "its netCDF header %s", problem);
}

int64_t PaddedToWords(int64_t bytes) { return bytes > INT64_MAX - 3 ? bytes : (bytes + 3) / 4 * 4; }

class NetcdfParser {
 public:
  NetcdfParser(const HeaderSource& file, int version)
      : file_(file),
        fields_(file, 4),
        count_bytes_(version == 5 ? 8 : 4),
        offset_bytes_(version == 1 ? 4 : 8) {}

  absl::StatusOr<Contents> Parse() && {
    TS_ASSIGN_OR_RETURN(records_, TakeNumber(count_bytes_));
    const auto take_dimension = [this](std::string name) -> absl::Status {
      TS_ASSIGN_OR_RETURN(const int64_t length, TakeCount());
      dimensions_.emplace_back(std::move(name), length);
      return absl::OkStatus();
    };
    TS_RETURN_IF_ERROR(TakeList(take_dimension));
    TS_ASSIGN_OR_RETURN(Labels global, TakeAttributes());
    TS_RETURN_IF_ERROR(
        TakeList([this](std::string name) { return TakeVariable(std::move(name)); }));

    MeasureRecords();
    Contents::Builder builder(file_);
    TS_RETURN_IF_ERROR(builder.AddGroup("", std::move(global)));
    for (Variable& variable : variables_)
      TS_RETURN_IF_ERROR(builder.AddTensor(variable.name, Place(variable)));
    return std::move(builder).Finish();
  }

 private:
  struct Variable {
    bool has_records() const { return !shape.empty() && shape.front() == 0; }

    std::string name;
    Shape shape;  // The unlimited dimension has the length 0.
    Labels labels;
    DataType type{};
    int64_t offset = 0;
  };

  absl::StatusOr<int64_t> TakeNumber(int64_t bytes) {
    TS_ASSIGN_OR_RETURN(const int64_t swapped, fields_.TakeLittleEndian(bytes));
    return static_cast<int64_t>(__builtin_bswap64(swapped) >> (64 - 8 * bytes));
  }

  absl::StatusOr<int64_t> TakeCount() {
    TS_ASSIGN_OR_RETURN(const int64_t count, TakeNumber(count_bytes_));
    if (count < 0) return DamagedHeader("has a negative count");
    return count;
  }

  absl::StatusOr<DataType> TakeType() {
    using enum DataType;
    constexpr std::array kTypes = {kInt8,  kBytes,  kInt16,  kInt32, kFloat32, kFloat64,
                                   kUint8, kUint16, kUint32, kInt64, kUint64};
    TS_ASSIGN_OR_RETURN(const int64_t code, TakeNumber(4));
    if (code < 1 || code > std::ssize(kTypes)) return DamagedHeader("has an unknown type");
    return kTypes[code - 1];
  }

  // A list is a tag, a count, and items that each start with their name.
  absl::Status TakeList(absl::FunctionRef<absl::Status(std::string name)> take_rest) {
    constexpr int64_t kMaxNameBytes = 1024;
    TS_RETURN_IF_ERROR(fields_.Skip(4));
    TS_ASSIGN_OR_RETURN(int64_t count, TakeCount());
    while (count-- > 0) {
      TS_ASSIGN_OR_RETURN(const int64_t bytes, TakeCount());
      if (bytes == 0 || bytes > kMaxNameBytes) return DamagedHeader("has an impossible name");
      TS_RETURN_IF_ERROR(file_.Reserve(2 * (sizeof(Variable) + bytes)));
      TS_ASSIGN_OR_RETURN(const std::string_view name, fields_.Take(PaddedToWords(bytes)));
      const std::string_view text = name.substr(0, bytes);
      TS_RETURN_IF_ERROR(take_rest(IsUtf8(text) ? std::string(text) : Escape(text)));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Labels> TakeAttributes() {
    constexpr int64_t kBytesOfANumber = 128;
    AttributeSet attributes;
    const auto take_attribute = [&](const std::string& name) -> absl::Status {
      TS_ASSIGN_OR_RETURN(const DataType type, TakeType());
      TS_ASSIGN_OR_RETURN(const int64_t count, TakeCount());
      const int64_t bytes = CheckedMultiply(count, ByteWidth(type)).value_or(INT64_MAX);
      if (std::cmp_greater(count, kMaxAttributeBytes)) {
        attributes.MarkTooLarge();
        return fields_.Skip(PaddedToWords(bytes));
      }
      TS_RETURN_IF_ERROR(file_.Require(fields_.position(), bytes));
      TS_RETURN_IF_ERROR(file_.Reserve(count * (IsText(type) ? 8 : kBytesOfANumber)));
      TS_ASSIGN_OR_RETURN(std::string_view values, fields_.Take(PaddedToWords(bytes)));
      values = values.substr(0, bytes);
      if (IsText(type)) {
        attributes.AddTexts(name, {}, {std::string(values)});
      } else {
        attributes.AddNumbers(name, {count}, {type, std::endian::big},
                              std::as_bytes(std::span(values)));
      }
      return absl::OkStatus();
    };
    TS_RETURN_IF_ERROR(TakeList(take_attribute));
    attributes.ReadAsNetcdf();
    return attributes.ToLabels();
  }

  absl::Status TakeVariable(std::string name) {
    Variable& variable = variables_.emplace_back(std::move(name));
    std::vector<std::string> dimension_names;
    TS_ASSIGN_OR_RETURN(int64_t rank, TakeCount());
    while (rank-- > 0) {
      TS_ASSIGN_OR_RETURN(const int64_t number, TakeCount());
      if (number >= std::ssize(dimensions_)) return DamagedHeader("names an unknown dimension");
      TS_RETURN_IF_ERROR(file_.Reserve(128 + std::ssize(dimensions_[number].first)));
      dimension_names.push_back(dimensions_[number].first);
      variable.shape.push_back(dimensions_[number].second);
    }
    TS_ASSIGN_OR_RETURN(variable.labels, TakeAttributes());
    variable.labels.dimension_names = std::move(dimension_names);
    TS_ASSIGN_OR_RETURN(variable.type, TakeType());
    TS_RETURN_IF_ERROR(fields_.Skip(count_bytes_));  // A size, which a large variable overflows.
    TS_ASSIGN_OR_RETURN(variable.offset, TakeNumber(offset_bytes_));
    return absl::OkStatus();
  }

  // A variable that is alone in its records is not padded. A streamed file has no record count.
  void MeasureRecords() {
    const bool is_alone = std::ranges::count_if(variables_, &Variable::has_records) == 1;
    int64_t start = file_.size();
    for (const Variable& variable : variables_) {
      if (!variable.has_records()) continue;
      int64_t bytes = ByteWidth(variable.type);
      for (const int64_t length : std::span(variable.shape).subspan(1))
        bytes = CheckedMultiply(bytes, length).value_or(INT64_MAX);
      record_bytes_ =
          CheckedAdd(record_bytes_, is_alone ? bytes : PaddedToWords(bytes)).value_or(INT64_MAX);
      start = std::clamp<int64_t>(variable.offset, 0, start);
    }
    if (records_ == (count_bytes_ == 4 ? int64_t{UINT32_MAX} : -1))
      records_ = (file_.size() - start) / std::max<int64_t>(record_bytes_, 1);
  }

  absl::StatusOr<StoredTensor> Place(Variable& variable) const {
    const bool has_records = variable.has_records();
    if (has_records) variable.shape.front() = records_;
    absl::StatusOr<TensorSpec> spec = TensorSpec::Make(variable.type, variable.shape);
    if (!spec.ok()) return DamagedHeader("gives it an impossible shape");
    StoredTensor tensor{{*std::move(spec), AxisOrder::kRowMajor, std::endian::big},
                        0,
                        std::make_shared<const Labels>(std::move(variable.labels))};
    if (tensor.layout.spec.element_count() == 0) return tensor;
    TS_RETURN_IF_ERROR(file_.Require(variable.offset, tensor.ExtentBytes()));
    tensor.byte_offset = variable.offset;
    PerAxis<int64_t> strides = tensor.layout.ByteStrides();
    if (!has_records || records_ == 1 || strides.front() == record_bytes_) return tensor;
    TS_RETURN_IF_ERROR(file_.Require(
        variable.offset, CheckedMultiply(records_ - 1, record_bytes_).value_or(INT64_MAX)));
    strides.front() = record_bytes_;
    tensor.packing = std::make_shared<const Packing>(Packing{.byte_strides = std::move(strides)});
    TS_RETURN_IF_ERROR(file_.Require(variable.offset, tensor.ExtentBytes()));
    return tensor;
  }

  const HeaderSource& file_;
  FieldReader fields_;
  const int64_t count_bytes_;
  const int64_t offset_bytes_;
  int64_t records_ = 0;
  int64_t record_bytes_ = 0;
  std::vector<std::pair<std::string, int64_t>> dimensions_;
  std::vector<Variable> variables_;
};

}  // namespace

absl::StatusOr<Contents> ReadClassicNetcdf(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(const std::string start, file.ReadStart());
  if (LooksLikeClassicNetcdf(start)) return NetcdfParser(file, start[3]).Parse();
  return Error(ErrorReason::kUnsupportedFormat, "it is no classic netCDF");
}

bool LooksLikeClassicNetcdf(std::string_view start) {
  return start.starts_with("CDF\1") || start.starts_with("CDF\2") || start.starts_with("CDF\5");
}

bool LooksLikeHdf5(std::string_view start) {
  return !LooksLikeClassicNetcdf(start) &&
         CheckHdf5(HeaderSource(std::as_bytes(std::span(start)))).ok();
}

absl::Status CheckNoOlderKin(std::string_view start) {
  if (start.starts_with("MATLAB 5")) {
    return Error(ErrorReason::kUnsupportedFormat,
                 "it is in one of MATLAB's older formats; save it with -v7.3");
  }
  if (start.starts_with("\x0e\x03\x13\x01"))
    return Error(ErrorReason::kUnsupportedFormat, "it is HDF4; h4toh5 converts that");
  return absl::OkStatus();
}

absl::Status CheckHdf5(const HeaderSource& file) {
  constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";
  for (int64_t at = 0; at <= file.size() - std::ssize(kSignature);
       at = std::max<int64_t>(512, 2 * at)) {
    TS_ASSIGN_OR_RETURN(const std::string found, file.Read(at, std::ssize(kSignature)));
    if (found == kSignature) return absl::OkStatus();
  }
  TS_ASSIGN_OR_RETURN(const std::string start, file.ReadStart());
  TS_RETURN_IF_ERROR(CheckNoOlderKin(start));
  return Error(ErrorReason::kUnsupportedFormat, "it is neither HDF5 nor netCDF: it starts with %s",
               Quote(start.substr(0, 8)));
}

std::string DefaultNetcdfFill(StoredType element) {
  const TypeTraits& traits = TraitsOf(element.type);
  constexpr double kOfFloats = 9.9692099683868690e+36;
  uint64_t bits = 0;
  if (element.type == DataType::kFloat32) bits = std::bit_cast<uint32_t>(float{kOfFloats});
  if (element.type == DataType::kFloat64) bits = std::bit_cast<uint64_t>(kOfFloats);
  // An integer's fill is its highest value, or one above its lowest; with 64 bits, one further in.
  const uint64_t further = traits.bytes == 8 ? 1 : 0;
  if (traits.kind == TypeKind::kUnsigned) bits = UINT64_MAX - further;
  if (traits.kind == TypeKind::kSigned)
    bits = (uint64_t{1} << (8 * traits.bytes - 1)) + 1 + further;
  std::string bytes = EncodeLittleEndian(bits, sizeof(bits));
  bytes.resize(element.bytes());
  if (element.byte_order == std::endian::big) std::ranges::reverse(bytes);
  return bytes;
}

}  // namespace tensorslice::format
