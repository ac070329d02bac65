#pragma once

#include <bit>
#include <cstdint>

#include "tensorslice/data_type.h"

namespace tensorslice {

// Whether the type has NaN where others have -0, and an exponent bias that is higher by one.
constexpr bool HasOneZero(DataType type) {
  return type == DataType::kFloat8E4m3fnuz || type == DataType::kFloat8E5m2fnuz;
}

// The constants with which a float type of 16 bits or fewer, and with a sign, converts to and from
// float32. Codes here have no sign.
struct SmallFloat {
  static constexpr int kFloatFractionBits = 23;
  static constexpr uint32_t kFloatBias = 127;
  static constexpr uint32_t kFloatInfinity = 0x7F800000;
  static constexpr uint32_t kFloatQuietBit = 0x00400000;
  static constexpr uint32_t kFloatMagnitude = 0x7FFFFFFF;

  constexpr explicit SmallFloat(DataType type)
      : sign_shift(32 - 8 * ByteWidth(type)),
        fraction_bits(8 * ByteWidth(type) - 1 - TraitsOf(type).exponent_bits),
        dropped_bits(kFloatFractionBits - fraction_bits),
        magnitude_mask(kFloatMagnitude >> sign_shift),
        has_one_zero(HasOneZero(type)),
        rebias((kFloatBias + (has_one_zero ? 0 : 1) - (1U << (TraitsOf(type).exponent_bits - 1)))
               << kFloatFractionBits),
        smallest_normal(rebias + (1U << kFloatFractionBits)),
        subnormal_rounder(smallest_normal +
                          (static_cast<uint32_t>(dropped_bits) << kFloatFractionBits)),
        has_infinity(type != DataType::kFloat8E4m3fn && !has_one_zero),
        overflow_code(has_infinity ? magnitude_mask >> fraction_bits << fraction_bits
                                   : magnitude_mask + (has_one_zero ? 1 : 0)),
        nan_code(has_infinity ? overflow_code | 1U << (fraction_bits - 1) : overflow_code) {}

  int sign_shift;  // How far left of the sign bit a float32 has its own.
  int fraction_bits;
  int dropped_bits;
  uint32_t magnitude_mask;
  bool has_one_zero;
  uint32_t rebias;           // A normal number's bits as a float32 exceed its shifted code by this.
  uint32_t smallest_normal;  // As the bits of a float32.
  // A float32 with the last place of the subnormal numbers. Adding it rounds a value to a
  // subnormal.
  uint32_t subnormal_rounder;
  bool has_infinity;
  uint32_t overflow_code;  // Infinity, or NaN in a type that has no infinity.
  uint32_t nan_code;
};

// Whether NumPy or ml_dtypes keeps the payload of a NaN in this cast. Otherwise only its sign
// stays.
constexpr bool KeepsNanPayload(DataType from, DataType to) {
  if (to == DataType::kFloat16) return ByteWidth(from) > 2;
  return ByteWidth(from) > 1 && ByteWidth(to) > 2;
}

}  // namespace tensorslice
