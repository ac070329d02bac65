#include "encode/float_text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <string_view>

#include "absl/strings/str_format.h"
#include "encode/numbers.h"

namespace tensorslice {
namespace {

using Sign = AlignedFloats::Sign;
using std::chars_format;

constexpr size_t kMaxFractionDigits = 8;  // Applies only within an array.
constexpr double kSmallestPositional = 1e-4;

// The digits of a magnitude: whole.fraction, times a power of ten in scientific notation.
struct Decimal {
  std::string whole;
  std::string fraction;  // Without trailing zeros.
  int exponent = 0;
};

template <typename... Arguments>
std::string ToChars(Arguments... arguments) {
  std::array<char, 64> text{};
  return {text.begin(), std::to_chars(text.begin(), text.end(), arguments...).ptr};
}

Decimal Split(const std::string& text) {
  const size_t end = std::min(text.find('e'), text.size());
  const size_t point = std::min(text.find('.'), end);
  Decimal decimal{.whole = text.substr(0, point)};
  if (point < end) decimal.fraction = text.substr(point + 1, end - point - 1);
  decimal.fraction.erase(decimal.fraction.find_last_not_of('0') + 1);
  if (end < text.size()) decimal.exponent = std::stoi(text.substr(end + 1));
  return decimal;
}

double FromChars(const std::string& text) {
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

// Returns the double nearest to the shortest decimal that rounds to `magnitude` in `type`. That
// decimal is also the double's own shortest, so from here on the type does not matter.
double Shorten(double magnitude, DataType type) {
  if (type == DataType::kFloat64 || magnitude == 0) return magnitude;
  if (type == DataType::kFloat32) {
    return FromChars(ToChars(static_cast<float>(magnitude), chars_format::scientific));
  }
  for (int digits = 0;; ++digits) {
    // A power of two claims more room above than below, so where the nearest decimal misses it,
    // the next one up may not.
    const double half_place = std::pow(10, std::floor(std::log10(magnitude)) - digits) / 2;
    for (const double target : {magnitude, magnitude + half_place}) {
      const double candidate = FromChars(ToChars(target, chars_format::scientific, digits));
      if (RoundToType(candidate, type) == magnitude) return candidate;
    }
  }
}

Decimal Shortest(double value, DataType type, bool scientific) {
  return Split(ToChars(Shorten(std::abs(value), type),
                       scientific ? chars_format::scientific : chars_format::fixed));
}

Decimal Rounded(double value, size_t fraction_digits, bool scientific) {
  return Split(ToChars(std::abs(value), scientific ? chars_format::scientific : chars_format::fixed,
                       static_cast<int>(fraction_digits)));
}

Decimal ShortestInArray(double value, DataType type, bool scientific) {
  Decimal shortest = Shortest(value, type, scientific);
  if (shortest.fraction.size() <= kMaxFractionDigits) return shortest;
  return Rounded(value, kMaxFractionDigits, scientific);
}

std::string SignOf(double value, Sign sign) {
  if (std::signbit(value) && !std::isnan(value)) return "-";
  return sign == Sign::kAlways ? "+" : "";
}

std::string NonFinite(double value, Sign sign) {
  return SignOf(value, sign) + (std::isnan(value) ? "nan" : "inf");
}

std::string Exponent(int exponent, size_t digits) {
  return absl::StrFormat("e%+0*d", static_cast<int>(digits) + 1, exponent);
}

// Returns the magnitude from which scientific notation is used. For float64 the caller supplies it,
// because it differs between a number on its own and one in an array.
double ScientificFrom(DataType type, double for_float64) {
  if (type == DataType::kFloat16) return 1e3;
  return type == DataType::kFloat32 ? 1e6 : for_float64;
}

// Formats a number that is not in an array. A whole number in positional notation ends in
// `if_whole`.
std::string FormatAlone(double value, DataType type, Sign sign, std::string_view if_whole) {
  if (!std::isfinite(value)) return NonFinite(value, sign);
  const double magnitude = std::abs(value);
  const bool scientific =
      value != 0 && (magnitude < kSmallestPositional || magnitude >= ScientificFrom(type, 1e16));
  const Decimal decimal = Shortest(value, type, scientific);
  std::string text = SignOf(value, sign) + decimal.whole;
  if (!decimal.fraction.empty()) text += "." + decimal.fraction;
  if (scientific) return text + Exponent(decimal.exponent, 2);
  if (decimal.fraction.empty()) text += if_whole;
  return text;
}

bool NeedScientific(std::span<const double> values, DataType type) {
  constexpr double kWidestPositionalRatio = 1000;
  double least = std::numeric_limits<double>::infinity();
  double greatest = 0;
  for (const double value : values) {
    if (value == 0 || !std::isfinite(value)) continue;
    least = std::min(least, std::abs(value));
    greatest = std::max(greatest, std::abs(value));
  }
  return greatest >= ScientificFrom(type, 1e8) || least < RoundToType(kSmallestPositional, type) ||
         RoundToType(greatest / least, type) > kWidestPositionalRatio;
}

}  // namespace

std::string FormatFloat(double value, DataType type) {
  return FormatAlone(value, type, Sign::kIfNegative, ".0");
}

std::string FormatComplex(std::complex<double> value, DataType part_type) {
  if (value.real() == 0 && !std::signbit(value.real())) {
    return FormatAlone(value.imag(), part_type, Sign::kIfNegative, "") + "j";
  }
  return absl::StrFormat("(%s%sj)", FormatAlone(value.real(), part_type, Sign::kIfNegative, ""),
                         FormatAlone(value.imag(), part_type, Sign::kAlways, ""));
}

AlignedFloats::AlignedFloats(std::span<const double> values, DataType type, Sign sign)
    : type_(type), sign_(sign), scientific_(NeedScientific(values, type)) {
  size_t whole_width = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) {
      width_ = std::max(width_, NonFinite(value, sign).size());
      continue;
    }
    const Decimal decimal = ShortestInArray(value, type, scientific_);
    whole_width = std::max(whole_width, SignOf(value, sign).size() + decimal.whole.size());
    fraction_width_ = std::max(fraction_width_, decimal.fraction.size());
    if (std::abs(decimal.exponent) >= 100) exponent_digits_ = 3;
  }
  const size_t exponent_width = scientific_ ? Exponent(0, exponent_digits_).size() : 0;
  width_ = std::max(width_, whole_width + 1 + fraction_width_ + exponent_width);
}

std::string AlignedFloats::operator()(double value) const {
  const auto right_aligned = [this](const std::string& text) {
    return absl::StrFormat("%*s", static_cast<int>(width_), text);
  };
  if (!std::isfinite(value)) return right_aligned(NonFinite(value, sign_));

  // Scientific notation fills a short fraction with the value's true digits, positional with
  // spaces.
  Decimal decimal = ShortestInArray(value, type_, scientific_);
  if (scientific_ && decimal.fraction.size() < fraction_width_) {
    decimal = Rounded(value, fraction_width_, scientific_);
  }
  decimal.fraction.resize(fraction_width_, scientific_ ? '0' : ' ');
  return right_aligned(SignOf(value, sign_) + decimal.whole + "." + decimal.fraction +
                       (scientific_ ? Exponent(decimal.exponent, exponent_digits_) : ""));
}

// A long double has at least these bits wherever the command runs.
std::string FormatFloat128(std::span<const std::byte> bytes) {
  constexpr int kInfinite = 0x7FFF;
  constexpr int kBiasOfTheLastBit = 16383 + 63;
  const auto mantissa = ElementAs<uint64_t>(DataType::kUint64, DataType::kUint64, bytes, 0);
  const auto top = ElementAs<uint16_t>(DataType::kUint16, DataType::kUint16, bytes, 4);
  const int exponent = top & kInfinite;
  if (exponent == kInfinite && mantissa << 1U != 0) return "nan";
  const long double magnitude =
      std::ldexp(static_cast<long double>(mantissa), std::max(exponent, 1) - kBiasOfTheLastBit);
  return absl::StrFormat("%.21Lg", top > kInfinite ? -magnitude : magnitude);
}

}  // namespace tensorslice
