#include "web/zarr_metadata.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "encode/numbers.h"
#include "format/conventions.h"
#include "format/element_type.h"
#include "format/npy.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr const char* kFillAttribute = "_FillValue";

// Viewers want tiles of planes, so the outer axes shrink first. A short last axis is a pixel's
// channels.
Shape ChunkShapeOfFlat(const TensorSpec& spec) {
  constexpr int64_t kMaxBytes = 512 << 10;
  Shape sides = spec.shape();
  for (int64_t& side : sides) side = std::max<int64_t>(side, 1);
  const int inner_axes = !sides.empty() && sides.back() <= 4 ? 3 : 2;
  const auto plane = sides.end() - std::min(spec.rank(), inner_axes);
  for (int64_t count = spec.WithShape(sides)->element_count();
       count > 1 && count * spec.element_bytes() > kMaxBytes;) {
    auto side = std::find_if(sides.begin(), plane, [](int64_t length) { return length > 1; });
    if (side == plane) side = std::max_element(plane, sides.end());
    count /= *side;
    count *= * side -= *side / 2;
  }
  return sides;
}

template <typename T>
std::string RawBytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

std::optional<double> RealOf(const Json& value) {
  if (value.is_number()) return value.get<double>();
  return value.is_string() ? format::NumberInText(value.get<std::string>()) : std::nullopt;
}

std::string Converted(const std::string& element, DataType from, DataType to) {
  std::string converted(ByteWidth(to), '\0');
  Cast(from, to, std::as_bytes(std::span(element)), reinterpret_cast<std::byte*>(converted.data()));
  return converted;
}

// Returns the element that an attribute stands for, if the type has one.
std::optional<std::string> ElementOf(const Json& value, const TensorSpec& spec) {
  using enum DataType;
  const DataType type = spec.type();
  if (IsText(type) && value.is_string()) {
    const std::string text =
        type == kBytes ? value.get<std::string>() : format::ToUtf32(value.get<std::string>());
    return std::ssize(text) <= spec.element_bytes() ? std::optional(text) : std::nullopt;
  }
  if (IsInteger(type) && value.is_number_integer()) {
    const DataType wide = value.is_number_unsigned() ? kUint64 : kInt64;
    const std::string given = RawBytesOf(value.get<uint64_t>());
    const std::string element = Converted(given, wide, type);
    const bool fits = Converted(element, type, kFloat64) == Converted(given, wide, kFloat64);
    return fits ? std::optional(element) : std::nullopt;
  }
  if (TraitsOf(type).exponent_bits == 0) return std::nullopt;
  const bool is_pair =
      TraitsOf(type).kind == TypeKind::kComplex && value.is_array() && value.size() == 2;
  const std::optional<double> real = RealOf(is_pair ? value[0] : value);
  const std::optional<double> imaginary = is_pair ? RealOf(value[1]) : 0.0;
  if (!real || !imaginary) return std::nullopt;
  return is_pair ? Converted(RawBytesOf(std::complex(*real, *imaginary)), kComplex128, type)
                 : Converted(RawBytesOf(*real), kFloat64, type);
}

// `spell` gives the form of a float, and of each part of a complex number.
Json FillOf(const std::string& element, DataType type, Json (*spell)(double)) {
  using enum DataType;
  const std::span bytes = std::as_bytes(std::span(element));
  if (type == kUnicode) return format::Unpadded(type, bytes);
  if (type == kBytes) return absl::Base64Escape(format::Unpadded(type, bytes));
  if (type == kBool) return element.front() != 0;
  if (type == kUint64) return ElementAs<uint64_t>(kUint64, type, bytes, 0);
  if (TraitsOf(type).exponent_bits == 0) return ElementAs<int64_t>(kInt64, type, bytes, 0);
  const auto number = ElementAs<std::complex<double>>(kComplex128, type, bytes, 0);
  return IsReal(type) ? spell(number.real())
                      : Json::array({spell(number.real()), spell(number.imag())});
}

Json AsZarrSpells(double value) {
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
}

Json AsXarraySpells(double value) { return absl::Base64Escape(RawBytesOf(value)); }

}  // namespace

// The floats that NumPy lacks would close a whole group to most clients, and fit float32 exactly.
absl::StatusOr<ZarrArray> ZarrArray::Of(const TensorInfo& tensor) {
  const TypeKind kind = TraitsOf(tensor.spec.type()).kind;
  if (kind == TypeKind::kPacked || kind == TypeKind::kExtended) {
    return Error(ErrorReason::kUnsupportedType, "%s has the type %s, which Zarr lacks",
                 Quote(tensor.name), tensor.spec.TypeName());
  }
  if (format::NumpyCodeOf(tensor.spec)) return ZarrArray(tensor, tensor.spec);
  TS_ASSIGN_OR_RETURN(TensorSpec widened,
                      TensorSpec::Make(DataType::kFloat32, tensor.spec.shape()));
  return ZarrArray(tensor, std::move(widened));
}

ZarrArray::ZarrArray(const TensorInfo& tensor, TensorSpec served)
    : tensor_(tensor),
      served_(std::move(served)),
      chunk_shape_(tensor.chunk_shape.size() == tensor.spec.shape().size()
                       ? tensor.chunk_shape
                       : ChunkShapeOfFlat(served_)) {
  for (size_t axis = 0; axis < chunk_shape_.size(); ++axis)
    chunk_shape_[axis] = std::max<int64_t>(std::min(chunk_shape_[axis], served_.shape()[axis]), 1);
}

// The one chunk of a scalar is named "0" in version 2.
absl::StatusOr<Steps> ZarrArray::StepsOfChunk(const Shape& position) const {
  IndexStep box;
  PadStep overhang;
  bool is_inside =
      position.size() == chunk_shape_.size() || (chunk_shape_.empty() && position == Shape{0});
  for (size_t axis = 0; is_inside && axis < chunk_shape_.size(); ++axis) {
    const int64_t length = served_.shape()[axis];
    const int64_t side = chunk_shape_[axis];
    is_inside = length > 0 && position[axis] <= (length - 1) / side;
    const int64_t begin = is_inside ? position[axis] * side : 0;
    const int64_t count = std::min(side, length - begin);
    box.terms.emplace_back(Slice{begin, begin + count});
    overhang.widths.emplace_back(0, side - count);
  }
  if (!is_inside) {
    return Error(ErrorReason::kIndexOutOfRange,
                 "%s has the shape %s in chunks of %s, and no chunk %s", Quote(tensor_.name),
                 FormatShape(served_.shape()), FormatShape(chunk_shape_), FormatShape(position));
  }
  Steps steps = {std::move(box)};
  if (served_.type() != tensor_.spec.type()) steps.emplace_back(CastStep{served_.type()});
  if (std::ranges::any_of(overhang.widths, &std::pair<int64_t, int64_t>::second))
    steps.emplace_back(std::move(overhang));
  return steps;
}

// xarray needs a name for each axis, and the same length wherever a group has that name.
Json ZarrArray::DimensionNames() const {
  std::vector<std::string> names = tensor_.netcdf_dimension_names.empty()
                                       ? tensor_.dimension_names
                                       : tensor_.netcdf_dimension_names;
  names.resize(served_.rank());
  for (size_t axis = 0; axis < names.size(); ++axis) {
    if (!names[axis].empty()) continue;
    std::string name = absl::StrCat("dim_of_", served_.shape()[axis]);
    if (std::ranges::count(names, name) > 0) absl::StrAppend(&name, "_", axis);
    names[axis] = std::move(name);
  }
  return names;
}

Json ZarrArray::TypeOfVersion3() const {
  const DataType type = served_.type();
  if (IsText(type)) {
    return {{"name", type == DataType::kBytes ? "null_terminated_bytes" : "fixed_length_utf32"},
            {"configuration", {{"length_bytes", served_.element_bytes()}}}};
  }
  if (!IsTime(type)) return NameOf(type);
  return {{"name",
           TraitsOf(type).kind == TypeKind::kDatetime ? "numpy.datetime64" : "numpy.timedelta64"},
          {"configuration",
           {{"unit", UnitOf(type).empty() ? "generic" : UnitOf(type)}, {"scale_factor", 1}}}};
}

// Returns the element that marks missing data, which each version of Zarr keeps in its own way.
std::optional<std::string> ZarrArray::TakeFill(Json& attributes) const {
  std::optional<std::string> fill;
  if (attributes.contains(kFillAttribute)) fill = ElementOf(attributes[kFillAttribute], served_);
  if (!tensor_.missing_value.empty()) {
    fill = served_ == tensor_.spec
               ? tensor_.missing_value
               : Converted(tensor_.missing_value, tensor_.spec.type(), served_.type());
  }
  if (fill) attributes.erase(kFillAttribute);
  // A float that is not finite has become text, which would mask nothing.
  const Json missing = attributes.value("missing_value", Json());
  if (!missing.is_string() || IsText(served_.type())) return fill;
  const bool masks_nothing =
      !fill || std::isnan(RealOf(FillOf(*fill, served_.type(), AsZarrSpells)).value_or(0));
  if (masks_nothing && missing != "NaN") fill = ElementOf(missing, served_);
  if (masks_nothing || missing == "NaN") attributes.erase("missing_value");
  return fill;
}

Json ZarrArray::FilesOf(ZarrVersion version, Json attributes) const {
  const DataType type = served_.type();
  const std::optional<std::string> fill = TakeFill(attributes);
  attributes.erase("_ARRAY_DIMENSIONS");
  if (version == ZarrVersion::k2) {
    attributes["_ARRAY_DIMENSIONS"] = DimensionNames();
    return {{".zattrs", std::move(attributes)},
            {".zarray",
             {{"zarr_format", 2},
              {"shape", served_.shape()},
              {"chunks", chunk_shape_},
              {"dtype", *format::NumpyCodeOf(served_)},
              {"order", "C"},
              {"fill_value", fill ? FillOf(*fill, type, AsZarrSpells) : Json()},
              {"compressor", nullptr},
              {"filters", nullptr},
              {"dimension_separator", "."}}}};
  }
  // In version 3, xarray refuses a whole group if a text has that attribute.
  if (IsText(type)) attributes.erase(kFillAttribute);
  if (fill && type != DataType::kBytes)
    attributes[IsText(type) ? "missing_value" : kFillAttribute] =
        FillOf(*fill, type, AsXarraySpells);
  const auto named = [](const char* name, const char* key, Json value) {
    return Json{{"name", name}, {"configuration", {{key, std::move(value)}}}};
  };
  return {{"zarr.json",
           {{"zarr_format", 3},
            {"node_type", "array"},
            {"shape", served_.shape()},
            {"data_type", TypeOfVersion3()},
            {"chunk_grid", named("regular", "chunk_shape", chunk_shape_)},
            {"chunk_key_encoding", named("default", "separator", ".")},
            {"fill_value",
             FillOf(fill.value_or(std::string(ByteWidth(type), '\0')), type, AsZarrSpells)},
            {"codecs", Json::array({named("bytes", "endian", "little")})},
            {"dimension_names", DimensionNames()},
            {"attributes", std::move(attributes)}}}};
}

Json FilesOfZarrGroup(ZarrVersion version, Json attributes) {
  if (version == ZarrVersion::k2)
    return {{".zgroup", {{"zarr_format", 2}}}, {".zattrs", std::move(attributes)}};
  return {{"zarr.json",
           {{"zarr_format", 3}, {"node_type", "group"}, {"attributes", std::move(attributes)}}}};
}

absl::StatusOr<Json> ZarrAttributesOf(std::string_view attributes, std::string_view types,
                                      Ticket& ticket) {
  TS_ASSIGN_OR_RETURN(Json shown, ReadAttributes(attributes, ticket));
  TS_ASSIGN_OR_RETURN(const Json typed, ReadAttributes(types, ticket));
  for (const auto& [name, type] : typed.items()) {
    if (type == "reference" || type == "opaque" ||
        (type == "str" && (name == "CLASS" || name == "NAME"))) {
      shown.erase(name);
    } else if (shown.contains(name) && type != "structure" && type != "list") {
      for (Json& value = shown[name]; value.is_array() && value.size() == 1;)
        value = Json(value[0]);
    }
  }
  return shown;
}

std::optional<Shape> ParseChunkName(ZarrVersion version, const std::string& name) {
  const std::vector<std::string> parts = absl::StrSplit(name, '.');
  if (version == ZarrVersion::k3 && parts.front() != "c") return std::nullopt;
  Shape position;
  for (const std::string& part : std::span(parts).subspan(version == ZarrVersion::k3 ? 1 : 0)) {
    if (!absl::SimpleAtoi(part, &position.emplace_back()) || position.back() < 0)
      return std::nullopt;
  }
  return position;
}

}  // namespace tensorslice::server
