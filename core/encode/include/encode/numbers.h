// Elements as plain numbers, for pictures and summaries.
#pragma once

#include <cstddef>
#include <optional>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "tensorslice/cast.h"

namespace tensorslice {

// Whether each element comes to one double, as text, pairs of floats and float128 do not.
constexpr bool HasMagnitude(DataType type) { return IsTime(type) || NumberTypeOf(type) == type; }

// A complex number becomes its magnitude, and NaT becomes NaN. The type must have a magnitude.
std::vector<double> ToDoubles(DataType type, std::span<const std::byte> elements);

// Chooses the values of a picture's first and last shade. Those are the lowest and the highest,
// unless a few lie so far out that the rest would share a shade. The limits of a wide integer type
// count as marks for gaps, however many there are.
class ShadeRange {
 public:
  static constexpr int64_t kSampleSize = 1 << 20;  // It keeps about so many values at most.

  // It will be given `count` values of the type.
  ShadeRange(DataType type, int64_t count);

  void Add(double value);
  std::pair<double, double> Choose() &&;

 private:
  std::vector<double> marks_;
  std::vector<double> sample_;
  std::bernoulli_distribution is_sampled_;
  std::minstd_rand random_;  // The same command draws the same picture.
  std::optional<std::pair<double, double>> extent_;
  std::optional<std::pair<double, double>> extent_with_marks_;
};

}  // namespace tensorslice
