// NIfTI 1 and 2 in one file, plain or gzipped, as nibabel reads them.
#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <utility>

#include "field_reader.h"
#include "format/attribute_set.h"
#include "format/readers.h"
#include "format/zip.h"
#include "tensorslice/cast.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

// Where a field lies, and its type.
struct NiftiField {
  size_t offset;
  DataType type;
};

struct NiftiVersion {
  int64_t header_bytes;
  size_t mark_offset;
  std::string_view mark;
  NiftiField dim, intent, datatype, pixdim, data_offset, scaling, form_codes, quaternion, rows,
      units;
  size_t description;
};

constexpr std::array<NiftiVersion, 2> kNiftiVersions = {{
    {348,
     344,
     "n+1",
     {40, DataType::kInt16},
     {68, DataType::kInt16},
     {70, DataType::kInt16},
     {76, DataType::kFloat32},
     {108, DataType::kFloat32},
     {112, DataType::kFloat32},
     {252, DataType::kInt16},
     {256, DataType::kFloat32},
     {280, DataType::kFloat32},
     {123, DataType::kUint8},
     148},
    {540,
     4,
     "n+2",
     {16, DataType::kInt64},
     {504, DataType::kInt32},
     {12, DataType::kInt16},
     {104, DataType::kFloat64},
     {168, DataType::kInt64},
     {176, DataType::kFloat64},
     {344, DataType::kInt32},
     {352, DataType::kFloat64},
     {400, DataType::kFloat64},
     {500, DataType::kInt32},
     240},
}};

// Maps a voxel's (i, j, k, 1) to (x, y, z, 1).
using Affine = std::array<std::array<double, 4>, 4>;

class NiftiHeader {
 public:
  // `start` is the first bytes of a file.
  static std::optional<NiftiHeader> Of(std::string_view start) {
    for (const NiftiVersion& version : kNiftiVersions) {
      if (std::ssize(start) < version.header_bytes ||
          !start.substr(version.mark_offset).starts_with(version.mark))
        continue;
      for (const std::endian order : {std::endian::little, std::endian::big}) {
        const NiftiHeader header(version, start, order);
        if (header.Integer({0, DataType::kInt32}) == version.header_bytes) return header;
      }
    }
    return std::nullopt;
  }

  // The tensor's offset counts from the start of the header.
  absl::StatusOr<StoredTensor> Tensor() const {
    TS_ASSIGN_OR_RETURN(ElementType element, Element());
    TS_ASSIGN_OR_RETURN(const Shape shape, ShapeOfData());
    TS_ASSIGN_OR_RETURN(StoredTensor tensor, StoredTensor::Of(std::move(element), shape));
    tensor.layout.axis_order = AxisOrder::kColumnMajor;
    // Four bytes after the header say whether extensions follow.
    tensor.byte_offset = std::max(Integer(version_.data_offset), version_.header_bytes + 4);
    if (tensor.byte_offset > INT64_MAX - tensor.ExtentBytes())
      return Error(ErrorReason::kDamagedFile, "its NIfTI header has an impossible offset");
    tensor.labels = std::make_shared<const Labels>(LabelsOf(shape));
    return tensor;
  }

 private:
  NiftiHeader(const NiftiVersion& version, std::string_view bytes, std::endian order)
      : version_(version), bytes_(bytes), order_(order) {}

  template <typename Number>
  Number ValueAt(NiftiField field, size_t i, DataType as) const {
    const size_t width = ByteWidth(field.type);
    std::string stored(bytes_.substr(field.offset + i * width, width));
    StoredType{field.type, order_}.Swap(std::as_writable_bytes(std::span(stored)));
    return ElementAs<Number>(as, field.type, std::as_bytes(std::span(stored)), 0);
  }
  int64_t Integer(NiftiField field, size_t i = 0) const {
    return ValueAt<int64_t>(field, i, DataType::kInt64);
  }
  double Real(NiftiField field, size_t i = 0) const {
    return ValueAt<double>(field, i, DataType::kFloat64);
  }

  // CIFTI keeps a matrix along the axes after those of space and time.
  bool IsCifti() const {
    return version_.mark == "n+2" && Integer(version_.intent) / 100 == 30 &&
           Integer(version_.dim) > 4;
  }

  absl::StatusOr<ElementType> Element() const {
    using enum DataType;
    constexpr auto kTypes = std::to_array<std::pair<int64_t, DataType>>({{2, kUint8},
                                                                         {4, kInt16},
                                                                         {8, kInt32},
                                                                         {16, kFloat32},
                                                                         {32, kComplex64},
                                                                         {64, kFloat64},
                                                                         {256, kInt8},
                                                                         {512, kUint16},
                                                                         {768, kUint32},
                                                                         {1024, kInt64},
                                                                         {1280, kUint64},
                                                                         {1792, kComplex128}});
    const int64_t code = Integer(version_.datatype);
    for (const auto& [known, type] : kTypes) {
      if (code == known) return ElementType::Of({type, order_});
    }
    const std::string_view colours = code == 128 ? "RGB" : code == 2304 ? "RGBA" : "";
    if (colours.empty())
      return Error(ErrorReason::kUnsupportedType, "NIfTI's type %d is not read", code);
    ElementType pixel;
    for (size_t i = 0; i < colours.size(); ++i)
      TS_RETURN_IF_ERROR(
          pixel.Add(colours.substr(i, 1), ElementType::Of({kUint8}), {}, pixel.bytes));
    return pixel;
  }

  absl::StatusOr<Shape> ShapeOfData() const {
    const int64_t rank = Integer(version_.dim);
    if (rank < 1 || rank > 7)
      return Error(ErrorReason::kDamagedFile, "its NIfTI header has the rank %d", rank);
    Shape shape;
    for (int64_t axis = IsCifti() ? 5 : 1; axis <= rank; ++axis)
      shape.push_back(Integer(version_.dim, axis));
    // FreeSurfer has two ways around the 16 bits of a length.
    if (version_.mark == "n+1" && shape.size() >= 3 && shape[1] == 1) {
      if (shape[0] == -1 && shape[2] == 1) shape[0] = Integer({144, DataType::kInt32});
      if (shape[0] == 27307 && shape[2] == 6) shape[0] *= std::exchange(shape[2], 1);
    }
    if (std::ranges::none_of(shape, [](int64_t length) { return length < 0; })) return shape;
    return Error(ErrorReason::kDamagedFile, "its NIfTI header has a negative length");
  }

  // The rows win over the quaternion. With neither, the origin is the centre.
  Affine AffineOf(const Shape& shape) const {
    Affine affine{{{}, {}, {}, {0, 0, 0, 1}}};
    const auto [b, c, d] = std::array{Real(version_.quaternion, 0), Real(version_.quaternion, 1),
                                      Real(version_.quaternion, 2)};
    const double a = std::sqrt(std::max(1 - (b * b + c * c + d * d), 0.0));
    const std::array<std::array<double, 3>, 3> rotation = {
        {{a * a + b * b - c * c - d * d, 2 * (b * c - a * d), 2 * (b * d + a * c)},
         {2 * (b * c + a * d), a * a + c * c - b * b - d * d, 2 * (c * d - a * b)},
         {2 * (b * d - a * c), 2 * (c * d + a * b), a * a + d * d - b * b - c * c}}};
    const auto size = [&](size_t axis) {
      const double given = std::abs(Real(version_.pixdim, axis + 1));
      return given != 0 ? given : 1;
    };
    for (size_t i = 0; i < 3; ++i) {
      if (Integer(version_.form_codes, 1) != 0) {
        for (size_t j = 0; j < 4; ++j) affine[i][j] = Real(version_.rows, 4 * i + j);
      } else if (Integer(version_.form_codes, 0) != 0) {
        for (size_t j = 0; j < 3; ++j) affine[i][j] = rotation[i][j] * size(j);
        affine[i][2] *= Real(version_.pixdim) == -1 ? -1 : 1;
        affine[i][3] = Real(version_.quaternion, 3 + i);
      } else {
        affine[i][i] = (i == 0 ? -1 : 1) * (i < shape.size() ? size(i) : 1);
        affine[i][3] = i < shape.size() ? -affine[i][i] * static_cast<double>(shape[i] - 1) / 2 : 0;
      }
    }
    return affine;
  }

  Labels LabelsOf(const Shape& shape) const {
    constexpr std::array kSpaceUnits = {"", "m", "mm", "µm", "", "", "", ""};
    constexpr std::array kTimeUnits = {"", "s", "ms", "µs", "Hz", "ppm", "rad/s", ""};
    constexpr size_t kDescriptionBytes = 80;
    AttributeSet attributes;
    const auto add_real = [&](const std::string& name, double value) {
      attributes.AddNumbers(name, {}, {DataType::kFloat64}, std::as_bytes(std::span(&value, 1)));
    };
    const double slope = Real(version_.scaling);
    const double intercept =
        std::isfinite(Real(version_.scaling, 1)) ? Real(version_.scaling, 1) : 0;
    const bool has_colours =
        Integer(version_.datatype) == 128 || Integer(version_.datatype) == 2304;
    if (slope != 0 && std::isfinite(slope) && (slope != 1 || intercept != 0) && !has_colours) {
      add_real("scale_factor", slope);
      add_real("add_offset", intercept);
    }
    const std::string_view description = bytes_.substr(version_.description, kDescriptionBytes);
    if (description.front() != '\0')
      attributes.AddTexts("description", {},
                          {std::string(description.substr(0, description.find('\0')))});
    std::vector<std::string> names;
    for (size_t axis = 0; axis < shape.size() && !IsCifti(); ++axis) {
      const std::string name = names.emplace_back(1, "xyztuvw"[axis]);
      if (axis > 3) continue;
      const auto units = static_cast<uint64_t>(Integer(version_.units));
      const std::string unit = axis < 3 ? kSpaceUnits[units % 8] : kTimeUnits[units / 8 % 8];
      add_real("pixel_size_" + name, Real(version_.pixdim, axis + 1));
      if (!unit.empty()) attributes.AddTexts("pixel_unit_" + name, {}, {unit});
    }
    if (!IsCifti())
      attributes.AddNumbers("affine", {4, 4}, {DataType::kFloat64},
                            std::as_bytes(std::span<const std::array<double, 4>>(AffineOf(shape))));
    attributes.ReadAsNetcdf();
    Labels labels = attributes.ToLabels();
    labels.dimension_names = std::move(names);
    return labels;
  }

  const NiftiVersion& version_;
  std::string_view bytes_;
  std::endian order_;
};

// The size of what a gzip file holds shows only at its end, so the header's first field says how
// much to read.
absl::StatusOr<std::string> ReadGzippedHeader(const HeaderSource& file, const ZipMember& gzip) {
  const HeaderSource inflated = OpenMember(file, gzip);
  TS_ASSIGN_OR_RETURN(const std::string start,
                      inflated.Read(0, kNiftiVersions.front().header_bytes));
  const NiftiVersion& second = kNiftiVersions.back();
  return start.substr(second.mark_offset).starts_with(second.mark)
             ? inflated.Read(0, second.header_bytes)
             : start;
}

}  // namespace

bool LooksLikeNifti(std::string_view start) { return NiftiHeader::Of(start).has_value(); }

absl::StatusOr<Contents> ReadNifti(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(std::string start, file.ReadStart());
  const bool is_gzipped = start.starts_with("\x1f\x8b");
  ZipMember gzip{
      .stored_bytes = file.size(), .bytes = INT64_MAX, .is_deflated = true, .is_gzip = true};
  TS_ASSIGN_OR_RETURN(
      start, is_gzipped ? ReadGzippedHeader(file, gzip)
                        : file.Read(0, std::min(file.size(), kNiftiVersions.back().header_bytes)));
  const std::optional<NiftiHeader> header = NiftiHeader::Of(start);
  if (!header)
    return Error(ErrorReason::kDamagedFile,
                 "it has no NIfTI header, or that of a pair of files: it starts with %s",
                 Quote(start.substr(0, 8)));
  TS_ASSIGN_OR_RETURN(StoredTensor tensor, header->Tensor());
  gzip.bytes = tensor.byte_offset + tensor.ExtentBytes();
  TS_RETURN_IF_ERROR(is_gzipped ? file.Require(0, gzip.bytes / kMaxDeflateRatio)
                                : file.Require(0, gzip.bytes));
  TS_RETURN_IF_ERROR(file.Reserve(tensor.labels->MemoryBytes()));
  Contents::Builder builder(file);
  TS_RETURN_IF_ERROR(
      builder.AddTensor("", is_gzipped ? WithinMember(std::move(tensor), gzip) : tensor));
  return std::move(builder).Finish();
}

}  // namespace tensorslice::format
