#include "tensorslice/range.h"

#include <charconv>
#include <cmath>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "absl/numeric/int128.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {
namespace {

using enum ErrorReason;
using absl::int128;

// Positions up to here are exact in a double, which is how kernels count them.
constexpr double kMaxFloatCount = 0x1p53;

double ToDouble(const Scalar& scalar) {
  return std::visit([](auto value) { return static_cast<double>(value); }, scalar);
}

int128 ToInteger(const Scalar& scalar) {
  return std::visit([](auto value) { return int128(value); }, scalar);
}

bool AreIntegers(const Scalar& a, const Scalar& b) {
  return !std::holds_alternative<double>(a) && !std::holds_alternative<double>(b);
}

std::string ToString(const Scalar& scalar) {
  std::array<char, 32> text{};
  const auto print = [&](auto value) { return std::to_chars(text.begin(), text.end(), value).ptr; };
  return {text.begin(), std::visit(print, scalar)};
}

std::array<std::pair<std::string_view, Scalar>, 3> ArgumentsOf(const Range& range) {
  return {{{"start", range.start}, {"limit", range.limit}, {"delta", range.delta}}};
}

// Returns the count of a range whose delta points away from its limit: 0, or an error for the
// frameworks that refuse such a range.
absl::StatusOr<int64_t> CountWhenPointingAway(const Range& range) {
  if (range.like != Framework::kTensorflow && range.like != Framework::kPytorch) return 0;
  return Error(kInvalidRange, "a delta of %s points away from the limit %s when starting at %s",
               ToString(range.delta), ToString(range.limit), ToString(range.start));
}

absl::StatusOr<Progression> ResolveIntegers(const Range& range) {
  const TypeTraits& type = TraitsOf(range.type);
  for (const auto& [name, argument] : ArgumentsOf(range)) {
    const double value = ToDouble(argument);
    if (value != std::trunc(value) || std::abs(value) > 0x1p64) {
      return Error(kInvalidRange, "%s is %s, but a range of %s needs whole numbers within 2^64",
                   name, ToString(argument), type.name);
    }
  }
  const int128 start = ToInteger(range.start);
  const int128 delta = ToInteger(range.delta);
  const int128 distance = ToInteger(range.limit) - start;
  if (distance == 0) return Progression{range.type};
  if ((distance < 0) != (delta < 0)) {
    TS_RETURN_IF_ERROR(CountWhenPointingAway(range).status());
    return Progression{range.type};
  }

  const int128 count = (distance + (delta > 0 ? -1 : 1)) / delta + 1;
  const bool is_signed = type.kind == TypeKind::kSigned;
  const int128 highest = (int128(1) << (type.bytes * 8 - (is_signed ? 1 : 0))) - 1;
  const int128 lowest = is_signed ? -highest - 1 : 0;
  for (const int128 value : {start, start + (count - 1) * delta}) {
    if (value < lowest || value > highest) {
      return Error(kInvalidRange, "the range reaches %d, but %s holds only %d to %d", value,
                   type.name, lowest, highest);
    }
  }
  if (count > std::numeric_limits<int64_t>::max()) {
    return Error(kLimitExceeded, "the range has %d elements, above the limit of 2^63 - 1", count);
  }
  return Progression{range.type, static_cast<int64_t>(count),
                     IntegerTerms{absl::Int128Low64(start), absl::Int128Low64(delta)}};
}

// A float range's arguments, at the precision that its framework takes them in.
struct FloatArguments {
  double start;
  double limit;
  double delta;
};

absl::StatusOr<FloatArguments> TakeFloatArguments(const Range& range) {
  const bool takes_doubles = range.like == Framework::kNumpy || range.like == Framework::kPytorch;
  const DataType type = takes_doubles ? DataType::kFloat64 : range.type;
  const auto take = [type](const Scalar& value) { return RoundToType(ToDouble(value), type); };
  for (const auto& [name, argument] : ArgumentsOf(range)) {
    if (std::isinf(take(argument))) {
      return Error(kInvalidRange, "%s is %s, which overflows %s", name, ToString(argument),
                   NameOf(type));
    }
  }
  if (take(range.delta) == 0) {
    return Error(kZeroStep, "delta is %s, which is zero in %s", ToString(range.delta),
                 NameOf(type));
  }
  return FloatArguments{take(range.start), take(range.limit), take(range.delta)};
}

// Returns the number whose ceiling is the count, computed as the range's framework does. Rounding
// the double result of one operation on narrower floats gives what the same operation in the
// narrower type gives.
double FloatQuotient(const Range& range, const FloatArguments& arguments) {
  const auto in_type = [&](double value) { return RoundToType(value, range.type); };
  double distance = arguments.limit - arguments.start;
  switch (range.like) {
    case Framework::kOnnx:
      return in_type(distance) / arguments.delta;
    case Framework::kTensorflow:
      return in_type(in_type(distance) / arguments.delta);
    case Framework::kOpenvino:
    case Framework::kPytorch:
      return distance / arguments.delta;
    case Framework::kNumpy:
      break;
  }
  if (AreIntegers(range.start, range.limit)) {  // Python subtracts integers exactly.
    distance = static_cast<double>(ToInteger(range.limit) - ToInteger(range.start));
  }
  const double quotient = distance / arguments.delta;
  const bool underflowed = quotient == 0 && distance != 0;  // NumPy still yields the start.
  return underflowed ? std::copysign(1.0, quotient) : quotient;
}

absl::StatusOr<int64_t> CountFloats(const Range& range, const FloatArguments& arguments) {
  const bool points_away =
      arguments.delta > 0 ? arguments.limit < arguments.start : arguments.limit > arguments.start;
  if (points_away) return CountWhenPointingAway(range);
  const double count = std::ceil(FloatQuotient(range, arguments));
  if (count > kMaxFloatCount) {
    return Error(kLimitExceeded, "the range counts as %g elements, above the limit of 2^53", count);
  }
  return count > 0 ? static_cast<int64_t>(count) : 0;
}

FloatTerms FloatTermsOf(const Range& range, const FloatArguments& arguments) {
  const bool is_16_bit = ByteWidth(range.type) == 2;
  if (range.like == Framework::kPytorch) {
    const DataType wide = is_16_bit ? DataType::kFloat32 : DataType::kFloat64;
    return {RoundToType(arguments.start, wide), RoundToType(arguments.delta, wide), wide};
  }
  const bool widens = range.like == Framework::kNumpy || range.like == Framework::kOpenvino;
  const DataType arithmetic = is_16_bit && widens ? DataType::kFloat32 : range.type;
  if (range.like == Framework::kNumpy) {
    const double sum = AreIntegers(range.start, range.delta)
                           ? static_cast<double>(ToInteger(range.start) + ToInteger(range.delta))
                           : arguments.start + arguments.delta;
    const double first = RoundToType(arguments.start, range.type);
    const double second = RoundToType(sum, range.type);
    return {first, RoundToType(second - first, arithmetic), arithmetic, {{first, second}}};
  }
  return {arguments.start, arguments.delta, arithmetic};
}

absl::StatusOr<Progression> ResolveFloats(const Range& range) {
  TS_ASSIGN_OR_RETURN(const FloatArguments arguments, TakeFloatArguments(range));
  TS_ASSIGN_OR_RETURN(const int64_t count, CountFloats(range, arguments));
  if (count == 0) return Progression{range.type, 0, FloatTerms{}};

  // Later elements may overflow to infinity, as they do in the frameworks, but none may be NaN.
  const FloatTerms terms = FloatTermsOf(range, arguments);
  if (std::isinf(terms.start) || (std::isinf(terms.delta) && !terms.first_two)) {
    return Error(kInvalidRange, "a start of %s with a delta of %s overflows %s",
                 ToString(range.start), ToString(range.delta), NameOf(range.type));
  }
  return Progression{range.type, count, terms};
}

}  // namespace

absl::StatusOr<Progression> Resolve(const Range& range) {
  const TypeTraits& type = TraitsOf(range.type);
  const bool is_integer = type.kind == TypeKind::kSigned || type.kind == TypeKind::kUnsigned;
  if (!is_integer && (type.kind != TypeKind::kFloat || type.bytes == 1)) {
    return Error(kUnsupportedType,
                 "a range cannot be %s; it needs an integer type or a float of 16 bits or more",
                 type.name);
  }
  for (const auto& [name, argument] : ArgumentsOf(range)) {
    if (!std::isfinite(ToDouble(argument))) {
      return Error(kInvalidRange, "%s is %s, but must be finite", name, ToString(argument));
    }
  }
  if (ToDouble(range.delta) == 0) return Error(kZeroStep, "a range's delta (step) cannot be zero");
  return is_integer ? ResolveIntegers(range) : ResolveFloats(range);
}

}  // namespace tensorslice
