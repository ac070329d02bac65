// Random slices, with their results by a slow model that shares no code with the library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "tensorslice/index.h"
#include "tensorslice/layout.h"
#include "tensorslice/strided_copy.h"

namespace tensorslice::test {

using Bytes = std::vector<std::byte>;

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  int64_t Between(int64_t lowest, int64_t highest) {
    return lowest + static_cast<int64_t>(Bits() % (highest - lowest + 1));
  }
  bool OneIn(int64_t n) { return Between(1, n) == 1; }
  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Bits() % choices.size()];
  }
  ElementRange RangeWithin(int64_t count);
  Bytes Noise(int64_t count);

 private:
  std::mt19937_64 engine_;
};

struct SliceCase {
  Layout layout;
  Index index;

  std::string ToString() const;
};

// Any type, order and rank, with a source of at most about `max_bytes`.
SliceCase RandomSlice(Random& random, int64_t max_bytes);

struct ModelResult {
  Shape shape;
  Bytes bytes;
};

ModelResult ModelSlice(const SliceCase& slice, const Bytes& source);

}  // namespace tensorslice::test
