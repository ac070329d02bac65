// Turns stored numbers into the values that they stand for, to the bits that xarray gives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tensorslice/data_type.h"

namespace tensorslice {

// Restates a count of time as (count * multiplier + shift) / divisor.
struct Recount {
  int64_t multiplier = 1;
  int64_t shift = 0;
  int64_t divisor = 1;

  bool operator==(const Recount&) const = default;
};

// An element that is missing becomes NaN. Any other is cast to `result`, multiplied by `scale` and
// moved by `offset`, with a rounding at each step. Both types are integers or real floats.
struct Decoding {
  bool is_packed() const { return scale || offset; }

  DataType stored = DataType::kFloat32;  // What the bits mean, whatever sign the file declares.
  DataType result = DataType::kFloat32;  // An integer only if nothing is missing or packed.
  std::vector<uint64_t> missing = {};    // The bits of elements, none of which is NaN.
  std::optional<double> scale = {};
  std::optional<double> offset = {};

  // Comes last, with a result of float64, or of int64 if the divisor is 1. In int64, the least
  // value means "not a time": it stays, and a count that overflows becomes it.
  std::optional<Recount> recount = {};

  bool operator==(const Decoding&) const = default;
};

// Writes the elements of `in` to `out`, which must not overlap it. Neither need be aligned.
void Decode(const Decoding& decoding, std::span<const std::byte> in, std::byte* out);

}  // namespace tensorslice
