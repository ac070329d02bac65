// Floats as NumPy 2.3 and later print them. Values are doubles that are exact in `type`, which is
// float16, float32 or float64.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "tensorslice/data_type.h"

namespace tensorslice {

// These format a number on its own, with the fewest digits that identify it: "0.1", "1e+16",
// "(1-2.5j)".
std::string FormatFloat(double value, DataType type);
std::string FormatComplex(std::complex<double> value, DataType part_type);

// Writes the floats of one array: all in one notation and of one width, with their points aligned.
class AlignedFloats {
 public:
  enum class Sign : uint8_t { kIfNegative, kAlways };

  AlignedFloats(std::span<const double> values, DataType type, Sign sign = Sign::kIfNegative);

  // Returns the padded text of `value`, which must be one of the values given to the constructor.
  std::string operator()(double value) const;

 private:
  DataType type_;
  Sign sign_;
  bool scientific_;
  size_t fraction_width_ = 0;
  size_t exponent_digits_ = 2;
  size_t width_ = 0;
};

// Returns the first float128 of `bytes`, with enough digits to tell it from any other.
std::string FormatFloat128(std::span<const std::byte> bytes);

}  // namespace tensorslice
