#include "tensorslice/data_type.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <string>

#include "absl/strings/str_join.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice {

static_assert(std::ranges::is_sorted(kDataTypes, {}, &TypeTraits::type));

absl::StatusOr<DataType> ParseDataType(std::string_view name) {
  const auto* found = std::ranges::find(kDataTypes, name, &TypeTraits::name);
  if (found != kDataTypes.end()) return found->type;
  const auto append_name = [](std::string* out, const TypeTraits& type) { *out += type.name; };
  const auto numbers = std::span(kDataTypes).first(static_cast<size_t>(DataType::kDatetime64));
  return Error(ErrorReason::kUnsupportedType,
               "unknown type %s; the types are %s, datetime64[UNIT] and timedelta64[UNIT]",
               Quote(name), absl::StrJoin(numbers, ", ", append_name));
}

double RoundToType(double value, DataType type) {
  if (type == DataType::kFloat64 || value == 0 || !std::isfinite(value)) return value;
  const TypeTraits& traits = TraitsOf(type);
  const int fraction_bits = traits.bytes * 8 - 1 - traits.exponent_bits;
  const int max_exponent = (1 << (traits.exponent_bits - 1)) - 1;
  const int last_place = std::max(std::ilogb(value), 1 - max_exponent) - fraction_bits;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
  if (std::abs(rounded) < std::ldexp(1.0, max_exponent + 1)) return rounded;
  return std::copysign(std::numeric_limits<double>::infinity(), value);
}

}  // namespace tensorslice
