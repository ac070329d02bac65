// Converts elements between types, to the bits that NumPy and ml_dtypes give. A value is rounded
// once, to nearest with ties to even, and an integer wraps. Where those libraries leave the result
// undefined, a float saturates to the integer's range, and NaN becomes 0.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "tensorslice/data_type.h"

namespace tensorslice {

// Fails for a cast from a complex type to a real one, which would drop half of each number, for one
// between a time and anything but int64, and for any of text, float128 or a packed type.
absl::Status CheckCast(DataType from, DataType to);

// Writes the elements of `in` to `out`, which must not overlap it. Neither need be aligned. The
// cast must have passed CheckCast.
void Cast(DataType from, DataType to, std::span<const std::byte> in, std::byte* out);

// Returns element `position` of `elements`, which have the type `from`, cast to `to`. `Wide` is the
// C++ type of `to`. A time gives its count.
template <typename Wide>
Wide ElementAs(DataType to, DataType from, std::span<const std::byte> elements, int64_t position) {
  Wide wide{};
  Cast(from, to, elements.subspan(position * ByteWidth(from), ByteWidth(from)),
       reinterpret_cast<std::byte*>(&wide));
  return wide;
}

}  // namespace tensorslice
