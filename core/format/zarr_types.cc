// Zarr's types, and the many ways in which it spells a fill value.
#include <algorithm>
#include <charconv>
#include <cstring>
#include <limits>
#include <span>

#include "absl/strings/escaping.h"
#include "format/npy.h"
#include "labels.h"
#include "tensorslice/cast.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "zarr_parts.h"

namespace tensorslice::format::zarr {
namespace {

// Writes one real number of `element`'s type. Returns false if `value` is none.
bool ParseNumber(const Json& value, StoredType element, std::byte* out) {
  const auto write = [&](DataType type, auto number) {
    Cast(type, element.type, std::as_bytes(std::span(&number, 1)), out);
    return true;
  };
  if (value.is_boolean()) return write(DataType::kBool, value.get<bool>());
  if (value.is_number_unsigned()) return write(DataType::kUint64, value.get<uint64_t>());
  if (value.is_number_integer()) return write(DataType::kInt64, value.get<int64_t>());
  if (value.is_number()) return write(DataType::kFloat64, value.get<double>());
  if (!value.is_string()) return false;

  std::string text = value.get<std::string>();
  if (text.starts_with(kBareWordMark)) text.erase(0, 1);
  using Limits = std::numeric_limits<double>;
  if (text == "NaT" && IsTime(element.type)) return write(DataType::kInt64, INT64_MIN);
  if (text == "NaN") return write(DataType::kFloat64, Limits::quiet_NaN());
  if (text == "Infinity" || text == "+Infinity")
    return write(DataType::kFloat64, Limits::infinity());
  if (text == "-Infinity") return write(DataType::kFloat64, -Limits::infinity());
  const size_t width = ByteWidth(element.type);
  if (uint64_t bits = 0; text.starts_with("0x") && text.size() == 2 + 2 * width) {
    const char* const end = text.data() + text.size();
    const bool is_hex = std::from_chars(text.data() + 2, end, bits, 16).ptr == end;
    std::memcpy(out, &bits, width);
    return is_hex;
  }
  std::string stored;
  if (!absl::Base64Unescape(text, &stored) || stored.size() != width) return false;
  if (element.byte_order == std::endian::big) std::ranges::reverse(stored);
  std::memcpy(out, stored.data(), width);
  return true;
}

}  // namespace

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

absl::StatusOr<StoredType> ParseType(const Json& type) {
  if (type.is_array())
    return Error(ErrorReason::kUnsupportedType, "a structured array is not supported");
  const auto [name, configuration] = Extension(type);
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
  if (const absl::StatusOr<DataType> known = ParseDataType(ours); known.ok())
    return StoredType{*known};
  return Error(ErrorReason::kUnsupportedType, "the type %s is not supported", Quote(ours));
}

absl::StatusOr<std::array<std::byte, 16>> ParseFill(const Json& value, StoredType element) {
  std::array<std::byte, 16> fill{};
  bool is_sound = value.is_null();
  if (TraitsOf(element.type).kind != TypeKind::kComplex) {
    is_sound |= ParseNumber(value, element, fill.data());
  } else {
    element.type = element.type == DataType::kComplex64 ? DataType::kFloat32 : DataType::kFloat64;
    const bool is_pair = value.is_array() && value.size() == 2;
    is_sound |= ParseNumber(is_pair ? value[0] : value, element, fill.data()) &&
                (!is_pair || ParseNumber(value[1], element, &fill[ByteWidth(element.type)]));
  }
  if (is_sound) return fill;
  return Error(ErrorReason::kDamagedFile, "its fill value %s is no number", Quote(value.dump()));
}

}  // namespace tensorslice::format::zarr
