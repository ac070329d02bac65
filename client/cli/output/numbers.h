// Elements as plain numbers, for pictures and summaries.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "tensorslice/cast.h"

namespace tensorslice::cli {

// Returns element `position` of `elements`, which have the type `from`, cast to `to`. `Wide` is the
// C++ type of `to`. A time gives its count.
template <typename Wide>
Wide ElementAs(DataType to, DataType from, std::span<const std::byte> elements, int64_t position) {
  Wide wide{};
  Cast(NumberTypeOf(from), to, elements.subspan(position * ByteWidth(from), ByteWidth(from)),
       reinterpret_cast<std::byte*>(&wide));
  return wide;
}

// Whether each element comes to one double, as text, pairs of floats and float128 do not.
constexpr bool HasMagnitude(DataType type) { return IsTime(type) || NumberTypeOf(type) == type; }

// A complex number becomes its magnitude, and NaT becomes NaN. The type must have a magnitude.
std::vector<double> ToDoubles(DataType type, std::span<const std::byte> elements);

// The lowest and the highest finite value. Without any, `low` is above `high`.
struct FiniteRange {
  void Widen(std::span<const double> values);

  double low = std::numeric_limits<double>::max();
  double high = std::numeric_limits<double>::lowest();
};

}  // namespace tensorslice::cli
