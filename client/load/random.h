// SplitMix64. It costs nothing to seed, so each request has a generator of its own, and unlike the
// standard distributions it gives the same numbers everywhere.
#pragma once

#include <cassert>
#include <cstdint>

namespace tensorslice::load {

// Returns the number at `position` of the sequence that `seed` stands for.
constexpr uint64_t RandomAt(uint64_t seed, uint64_t position) {
  uint64_t bits = seed + (position + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31U);
}

class Random {
 public:
  explicit Random(uint64_t seed) : seed_(seed) {}

  uint64_t Next() { return RandomAt(seed_, position_++); }

  // Returns a number in [0, limit). `limit` must be positive.
  int64_t Below(int64_t limit) {
    assert(limit > 0);
    return static_cast<int64_t>(Next() % static_cast<uint64_t>(limit));
  }

  // Returns a number in [0, 1).
  double Fraction() { return static_cast<double>(Next() >> 11U) * 0x1p-53; }

 private:
  uint64_t seed_;
  uint64_t position_ = 0;
};

}  // namespace tensorslice::load
