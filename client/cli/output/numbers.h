// Elements as plain numbers, for pictures and summaries.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "tensorslice/data_type.h"

namespace tensorslice::cli {

// A complex number becomes its magnitude, and NaT becomes NaN. The type must not be packed.
std::vector<double> ToDoubles(DataType type, std::span<const std::byte> elements);

// The lowest and the highest finite value. Without any, `low` is above `high`.
struct FiniteRange {
  void Widen(std::span<const double> values);

  double low = std::numeric_limits<double>::max();
  double high = std::numeric_limits<double>::lowest();
};

}  // namespace tensorslice::cli
