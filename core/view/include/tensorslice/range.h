// Evenly spaced values, counted and computed as a chosen framework does it. docs/operations.md has
// the rules.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>

#include "absl/status/statusor.h"
#include "tensorslice/data_type.h"

namespace tensorslice {

enum class Framework : uint8_t { kNumpy, kOnnx, kOpenvino, kTensorflow, kPytorch };

// Integers stay exact: they never pass through a double on the way to an integer result.
using Scalar = std::variant<int64_t, uint64_t, double>;

// Range{0, 10, 2}, or Range{0.0, 1.0, 0.1, DataType::kFloat32, Framework::kOnnx}.
struct Range {
  Scalar start = int64_t{0};
  Scalar limit = int64_t{0};
  Scalar delta = int64_t{1};
  DataType type = DataType::kInt64;  // Any integer type, or a float type of 16 bits or more.
  Framework like = Framework::kNumpy;

  bool operator==(const Range&) const = default;
};

// Element i is the low bits of `start + i * delta`.
struct IntegerTerms {
  uint64_t start = 0;
  uint64_t delta = 0;
};

// Element i is `start + i * delta`, with i, the product and the sum each rounded to `arithmetic`
// (never fused), and then rounded to the result's type. `start` and `delta` are exact in
// `arithmetic`.
struct FloatTerms {
  double start = 0;
  double delta = 0;
  DataType arithmetic = DataType::kFloat64;
  std::optional<std::array<double, 2>> first_two;  // If set, overrides elements 0 and 1.
};

// A resolved range. Each element depends on its position alone, so any part can be computed apart.
struct Progression {
  DataType type = DataType::kInt64;
  int64_t count = 0;
  std::variant<IntegerTerms, FloatTerms> terms;
};

// Counts the elements of `range` and works out how to compute them. Fails if a range cannot have
// that type, if an argument is not finite or does not suit the type, or if the delta is zero.
absl::StatusOr<Progression> Resolve(const Range& range);

}  // namespace tensorslice
