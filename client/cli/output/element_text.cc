#include "output/element_text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "output/float_text.h"
#include "output/time_text.h"
#include "tensorslice/cast.h"

namespace tensorslice::cli {
namespace {

uint64_t LoadBits(std::span<const std::byte> bytes, int64_t position, int width) {
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes[position * width], width);
  return bits;
}

// Returns every `step`th float of `bytes` from position `first` on.
std::vector<double> DecodeFloats(std::span<const std::byte> bytes, DataType type, int first = 0,
                                 int step = 1) {
  const int width = ByteWidth(type);
  std::vector<double> values;
  for (int64_t i = first; i < std::ssize(bytes) / width; i += step) {
    Cast(type, DataType::kFloat64, bytes.subspan(i * width, width),
         reinterpret_cast<std::byte*>(&values.emplace_back()));
    if (std::isnan(values.back()))
      values.back() = std::abs(values.back());  // Its sign is not shown.
  }
  return values;
}

ElementText StyleBools(const TensorSpec& spec, std::span<const std::byte> bytes) {
  const char* true_text = spec.rank() == 0 ? "True" : " True";
  return [=](int64_t i) { return bytes[i] != std::byte{0} ? true_text : "False"; };
}

ElementText StyleIntegers(const TensorSpec& spec, std::span<const std::byte> bytes) {
  const auto digits = [bytes, type = TraitsOf(spec.type())](int64_t i) {
    const uint64_t bits = LoadBits(bytes, i, type.bytes);
    if (type.kind == TypeKind::kUnsigned) return std::to_string(bits);
    const int unused_bits = 64 - type.bytes * 8;
    return std::to_string(static_cast<int64_t>(bits << unused_bits) >> unused_bits);
  };
  size_t width = 0;
  for (int64_t i = 0; i < spec.element_count(); ++i) width = std::max(width, digits(i).size());
  return [=](int64_t i) { return absl::StrFormat("%*s", static_cast<int>(width), digits(i)); };
}

ElementText StyleFloats(const TensorSpec& spec, std::span<const std::byte> bytes) {
  const DataType type = spec.type();
  std::vector<double> values = DecodeFloats(bytes, type);
  if (type == DataType::kBfloat16 || ByteWidth(type) == 1) {
    return [values = std::move(values)](int64_t i) { return absl::StrFormat("%g", values[i]); };
  }
  if (spec.rank() == 0) return [=](int64_t i) { return FormatFloat(values[i], type); };
  const AlignedFloats aligned(values, type);
  return [aligned, values = std::move(values)](int64_t i) { return aligned(values[i]); };
}

ElementText StyleComplex(const TensorSpec& spec, std::span<const std::byte> bytes) {
  const DataType part =
      spec.type() == DataType::kComplex64 ? DataType::kFloat32 : DataType::kFloat64;
  std::vector<double> real = DecodeFloats(bytes, part, 0, 2);
  std::vector<double> imag = DecodeFloats(bytes, part, 1, 2);
  if (spec.rank() == 0) return [=](int64_t i) { return FormatComplex({real[i], imag[i]}, part); };
  const AlignedFloats left(real, part);
  const AlignedFloats right(imag, part, AlignedFloats::Sign::kAlways);
  return [left, right, real = std::move(real), imag = std::move(imag)](int64_t i) {
    std::string text = left(real[i]) + right(imag[i]);
    text.insert(text.find_last_not_of(' ') + 1, "j");
    return text;
  };
}

// Dates are quoted, and differences are plain counts.
ElementText StyleTimes(const TensorSpec& spec, std::span<const std::byte> bytes) {
  const auto text = [bytes, type = spec.type(), is_alone = spec.rank() == 0](int64_t i) {
    const auto count = static_cast<int64_t>(LoadBits(bytes, i, sizeof(int64_t)));
    if (is_alone) return FormatTime(count, type);
    const bool is_count = TraitsOf(type).kind == TypeKind::kTimedelta && count != INT64_MIN;
    return is_count ? std::to_string(count) : "'" + FormatTime(count, type) + "'";
  };
  // NumPy measures only the earliest and the latest, and NaT.
  int64_t earliest = -1;
  int64_t latest = -1;
  size_t width = 0;
  const auto at = [&](int64_t i) {
    return static_cast<int64_t>(LoadBits(bytes, i, sizeof(int64_t)));
  };
  for (int64_t i = 0; i < spec.element_count(); ++i) {
    if (at(i) == INT64_MIN) width = text(i).size();
    if (at(i) != INT64_MIN && (earliest < 0 || at(i) < at(earliest))) earliest = i;
    if (at(i) != INT64_MIN && (latest < 0 || at(i) > at(latest))) latest = i;
  }
  if (earliest >= 0) width = std::max({width, text(earliest).size(), text(latest).size()});
  return [=](int64_t i) { return absl::StrFormat("%*s", static_cast<int>(width), text(i)); };
}

ElementText StylePairs(std::span<const std::byte> bytes) {
  const auto value = [](unsigned code) {
    constexpr std::array kMagnitudes = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
    return (code & 8U) != 0 ? -kMagnitudes[code & 7U] : kMagnitudes[code & 7U];
  };
  return [=](int64_t i) {
    const auto pair = std::to_integer<unsigned>(bytes[i]);
    return absl::StrFormat("(%g, %g)", value(pair), value(pair >> 4U));
  };
}

}  // namespace

ElementText StyleElements(const TensorSpec& spec, std::span<const std::byte> bytes) {
  switch (TraitsOf(spec.type()).kind) {
    case TypeKind::kBool:
      return StyleBools(spec, bytes);
    case TypeKind::kSigned:
    case TypeKind::kUnsigned:
      return StyleIntegers(spec, bytes);
    case TypeKind::kFloat:
      return StyleFloats(spec, bytes);
    case TypeKind::kPacked:
      return StylePairs(bytes);
    case TypeKind::kDatetime:
    case TypeKind::kTimedelta:
      return StyleTimes(spec, bytes);
    case TypeKind::kComplex:
      break;
  }
  return StyleComplex(spec, bytes);
}

}  // namespace tensorslice::cli
