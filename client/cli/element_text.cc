#include "element_text.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "float_text.h"

namespace tensorslice::cli {
namespace {

uint64_t LoadBits(std::span<const std::byte> bytes, int64_t position, int width) {
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes[position * width], width);
  return bits;
}

double DecodeFloat(uint64_t bits, DataType type) {
  if (type == DataType::kFloat64) return std::bit_cast<double>(bits);
  const TypeTraits& traits = TraitsOf(type);
  const int fraction_bits = traits.bytes * 8 - 1 - traits.exponent_bits;
  const int64_t one = int64_t{1} << fraction_bits;
  const int top_exponent = (1 << traits.exponent_bits) - 1;
  const int64_t fraction = static_cast<int64_t>(bits) & (one - 1);
  const int exponent = static_cast<int>(bits >> fraction_bits) & top_exponent;
  const double sign = bits >> (traits.bytes * 8 - 1) != 0 ? -1 : 1;

  // In float8_e4m3fn, only the very last pattern of the top exponent is not an ordinary number.
  if (exponent == top_exponent && (type != DataType::kFloat8E4m3fn || fraction == one - 1)) {
    using Limits = std::numeric_limits<double>;
    return fraction == 0 ? sign * Limits::infinity() : Limits::quiet_NaN();
  }
  const auto significand = static_cast<double>(exponent == 0 ? fraction : one + fraction);
  return sign * std::ldexp(significand, std::max(exponent, 1) - top_exponent / 2 - fraction_bits);
}

// Returns every `step`th float of `bytes` from position `first` on.
std::vector<double> DecodeFloats(std::span<const std::byte> bytes, DataType type, int first = 0,
                                 int step = 1) {
  const int width = ByteWidth(type);
  std::vector<double> values;
  for (int64_t i = first; i < std::ssize(bytes) / width; i += step) {
    values.push_back(DecodeFloat(LoadBits(bytes, i, width), type));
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
    case TypeKind::kComplex:
      break;
  }
  return StyleComplex(spec, bytes);
}

}  // namespace tensorslice::cli
