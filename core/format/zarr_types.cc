// Zarr's types, and the many ways in which it spells a fill value.
#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <span>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "format/npy.h"
#include "labels.h"
#include "tensorslice/cast.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "zarr_parts.h"

namespace tensorslice::format::zarr {
namespace {

// Writes `number` as a `type`. Returns false if that is an integer type which does not have it.
template <typename Number>
bool WriteNumber(DataType own_type, Number number, DataType type, std::byte* out) {
  Cast(own_type, type, std::as_bytes(std::span(&number, 1)), out);
  return !IsInteger(type) ||
         ElementAs<double>(DataType::kFloat64, type, std::span(out, ByteWidth(type)), 0) ==
             static_cast<double>(number);
}

// Takes an element's bits in hexadecimal, or its stored bytes in base64.
bool ParseBits(const std::string& text, StoredType element, std::byte* out) {
  const size_t width = ByteWidth(element.type);
  if (uint64_t bits = 0; text.starts_with("0x") && text.size() == 2 + 2 * width) {
    const char* const end = text.data() + text.size();
    const bool is_hex = std::from_chars(text.data() + 2, end, bits, 16).ptr == end;
    std::memcpy(out, &bits, width);
    return is_hex;
  }
  std::string stored;  // No width is a multiple of 3, so base64 always has padding.
  if (!text.ends_with('=') || !absl::Base64Unescape(text, &stored) || stored.size() != width)
    return false;
  if (element.byte_order == std::endian::big) std::ranges::reverse(stored);
  std::memcpy(out, stored.data(), width);
  return true;
}

// Writes one real number of `element`'s type. Returns false if `value` is none.
bool ParseNumber(const Json& value, StoredType element, std::byte* out) {
  const DataType type = NumberTypeOf(element.type);
  if (IsTime(element.type) && (value.is_null() || value == "NaT"))
    return WriteNumber(DataType::kInt64, INT64_MIN, type, out);
  const Json number = NumberOf(value);
  if (number.is_null()) return ParseBits(TextOf(value), element, out);
  if (number.is_number_float() || TraitsOf(type).kind == TypeKind::kFloat)
    return WriteNumber(DataType::kFloat64, number.get<double>(), type, out);
  return number.is_number_unsigned()
             ? WriteNumber(DataType::kUint64, number.get<uint64_t>(), type, out)
             : WriteNumber(DataType::kInt64, number.get<int64_t>(), type, out);
}

std::optional<std::string> ParseFillOfNumber(const Json& value, StoredType element) {
  std::array<std::byte, 16> fill{};
  StoredType part = element;
  bool is_sound = value.is_null();
  if (TraitsOf(element.type).kind != TypeKind::kComplex) {
    is_sound |= ParseNumber(value, element, fill.data());
  } else {
    part.type = PartOf(element.type);
    const bool is_pair = value.is_array() && value.size() == 2;
    is_sound |= ParseNumber(is_pair ? value[0] : value, part, fill.data()) &&
                (!is_pair || ParseNumber(value[1], part, &fill[ByteWidth(part.type)]));
  }
  if (!is_sound) return std::nullopt;
  element.Swap(fill);
  return std::string(reinterpret_cast<const char*>(fill.data()), element.bytes());
}

// Bytes, and structures, are in base64. zarr-python 2 wrote 0 for any type.
std::optional<std::string> ParseFillOfText(const Json& value, StoredType element,
                                           bool is_variable) {
  std::string fill;
  if (value.is_null() || value == 0 || value == Json::array()) return fill;
  if (!value.is_string()) return std::nullopt;
  std::string text = TextOf(value);
  if (element.type == DataType::kBytes)
    return absl::Base64Unescape(text, &fill) ? std::optional(fill) : std::nullopt;
  if (is_variable) return text;
  fill = ToUtf32(text);
  element.Swap(std::as_writable_bytes(std::span(fill)));
  return fill;
}

// Version 3 has an object with a value for each member, and no members that are arrays.
absl::StatusOr<std::string> ParseFillOfFields(const Json& value, const ElementType& type) {
  std::string fill;
  for (const Field& field : type.fields) {
    TS_RETURN_IF_ERROR(field.type.status());
    const Json* own = value.contains(field.path) ? &value[field.path] : nullptr;
    TS_ASSIGN_OR_RETURN(
        const std::string bytes,
        ParseFill(own != nullptr ? *own : value.at(Json::json_pointer('/' + field.path)),
                  ElementType::Of(*field.type), /*is_variable=*/false));
    if (bytes.find_first_not_of('\0') == std::string::npos) continue;
    fill.resize(field.byte_offset);
    fill += bytes;
  }
  return fill;
}

}  // namespace

Json NumberOf(const Json& value) {
  if (value.is_number()) return value;
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  const std::string text = TextOf(value);
  if (int64_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  if (uint64_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  if (double number = 0; !text.starts_with("0x") && absl::SimpleAtod(text, &number)) return number;
  return nullptr;
}

Extension::Extension(const Json& json) : name(json.is_string() ? json : json.at("name")) {
  if (json.is_object()) configuration = json.value("configuration", Json::object());
}

absl::StatusOr<Shape> ParseLengths(const Json& list, int64_t least, std::string_view what) {
  const auto is_length = [least](const Json& item) {
    return item.is_number_integer() && item.get<int64_t>() >= least;
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_length))
    return Error(ErrorReason::kDamagedFile, "its %s is not a list of integers from %d up", what,
                 least);
  if (list.size() > kMaxRank)
    return Error(ErrorReason::kLimitExceeded, "its rank is above the limit of %d", kMaxRank);
  Shape lengths;
  for (const Json& item : list) lengths.push_back(item.get<int64_t>());
  return lengths;
}

absl::StatusOr<StoredType> ParsePlainType(const Json& type) {
  const auto [name, configuration] = Extension(type);
  if (IsVariableText(name))
    return StoredType{name == "string" ? DataType::kUnicode : DataType::kBytes};
  const int64_t bytes = configuration.value("length_bytes", int64_t{0});
  if (name == "null_terminated_bytes") return ParseNumpyType(absl::StrCat("S", bytes));
  if (name == "fixed_length_utf32" && bytes % 4 == 0)
    return ParseNumpyType(absl::StrCat("U", bytes / 4));
  if (name.find_first_of("<>|") == 0) return ParseNumpyType(name);
  std::string ours = name;
  if (name == "numpy.datetime64" || name == "numpy.timedelta64") {
    const std::string unit = configuration.at("unit");
    const Json scale = configuration.value("scale_factor", Json(1));
    ours = name.substr(name.find('.') + 1);
    if (unit != "generic")
      ours += absl::StrFormat("[%s%s]", scale == 1 ? "" : scale.dump(),
                              unit == "\u03bcs" ? "us" : unit);
  }
  if (const absl::StatusOr<DataType> known = ParseDataType(ours);
      known.ok() && *known < DataType::kFloat128)
    return StoredType{*known};
  return Error(ErrorReason::kUnsupportedType, "the type %s is not supported", Quote(ours));
}

// Version 2 has a list of [NAME, TYPE] or [NAME, TYPE, SHAPE], and version 3 has it under "fields".
absl::StatusOr<ElementType> ParseType(const Json& type, int depth) {
  if (type.is_string() && TextOf(type).find_first_of("<>|") == 0)
    return ParseNumpyMember(TextOf(type));
  if (!type.is_array() && !Extension(type).name.starts_with("struct")) {
    TS_ASSIGN_OR_RETURN(const StoredType plain, ParsePlainType(type));
    if (depth > 0 && IsVariableText(Extension(type).name))
      return Error(ErrorReason::kUnsupportedType, "its structures have text of variable length");
    return ElementType::Of(plain);
  }
  if (depth == kMaxNestingOfStructures)
    return Error(ErrorReason::kLimitExceeded, "its structures are nested over %d deep", depth);
  ElementType structure;
  for (const Json& field : type.is_array() ? type : type.at("configuration").at("fields")) {
    const bool is_list = field.is_array();
    const std::string name = TextOf(is_list ? field.at(0) : field.at("name"));
    TS_ASSIGN_OR_RETURN(ElementType member,
                        ParseType(is_list ? field.at(1) : field.at("data_type"), depth + 1));
    TS_ASSIGN_OR_RETURN(
        const Shape shape,
        ParseLengths(is_list && field.size() > 2 ? field[2] : Json::array(), 0, "field's shape"));
    if (name.empty()) member.fields.clear();  // A gap.
    TS_RETURN_IF_ERROR(structure.Add(name, member, shape, structure.bytes));
  }
  return structure;
}

absl::StatusOr<std::string> ParseFill(const Json& value, const ElementType& type,
                                      bool is_variable) {
  TS_ASSIGN_OR_RETURN(const StoredType element, type.AsOne());
  std::optional<std::string> fill;
  if (!type.is_plain() && value.is_object()) return ParseFillOfFields(value, type);
  if (!IsText(element.type)) {
    fill = ParseFillOfNumber(value, element);
  } else if (fill = ParseFillOfText(value, element, is_variable);
             fill && !is_variable && std::ssize(*fill) > element.bytes()) {
    fill.reset();
  }
  if (fill) return *std::move(fill);
  return Error(ErrorReason::kDamagedFile, "its fill value %s is no %s",
               Quote(value.is_string() ? TextOf(value) : value.dump()),
               type.is_plain() ? NameOf(element.type) : "such structure");
}

}  // namespace tensorslice::format::zarr
