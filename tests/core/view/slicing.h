// Slices of the tensor 0, 1, 2, ..., whose values say where they came from.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <ostream>
#include <vector>

#include "absl/strings/str_join.h"
#include "support/status.h"
#include "tensorslice/cpu_backend.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/plan.h"

namespace tensorslice::test {

inline constexpr int64_t kMin = std::numeric_limits<int64_t>::min();
inline constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
inline constexpr int64_t kMax32 = std::numeric_limits<int32_t>::max();

struct Sliced {
  Shape shape;
  std::vector<int32_t> values;

  bool operator==(const Sliced&) const = default;

  friend std::ostream& operator<<(std::ostream& out, const Sliced& sliced) {
    return out << FormatShape(sliced.shape) << " [" << absl::StrJoin(sliced.values, " ") << "]";
  }
};

// Also checks that Validate foretells the outcome, and that the plan gives the same values when it
// is run again, one element at a time.
inline absl::StatusOr<Sliced> SliceIota(const Shape& shape, const SliceOperation& slice) {
  const Layout layout{Must(TensorSpec::Make(DataType::kInt32, shape))};
  const absl::StatusOr<TensorSpec> foretold = Validate(slice, layout.spec);
  const absl::StatusOr<Plan> plan = Plan::Make(slice, layout);
  EXPECT_EQ(foretold.status(), plan.status());
  TS_RETURN_IF_ERROR(plan.status());
  EXPECT_EQ(Must(foretold).ToString(), plan->result().ToString());

  std::vector<int32_t> source(layout.spec.element_count());
  std::iota(source.begin(), source.end(), 0);
  const auto run = [&](int64_t begin, int64_t end) {
    std::vector<int32_t> values(end - begin, -1);
    EXPECT_TRUE(IsOk(plan->Run(CpuBackend(), std::as_bytes(std::span(source)), {begin, end},
                               std::as_writable_bytes(std::span(values)))));
    return values;
  };
  Sliced sliced{plan->result().shape(), run(0, plan->result().element_count())};
  for (int64_t i = 0; i < std::ssize(sliced.values); ++i) {
    EXPECT_EQ(run(i, i + 1).front(), sliced.values[i]) << "element " << i << " on its own";
  }
  return sliced;
}

// EXPECT_TRUE(Gives(SliceIota(...), {2}, {0, 1})).
inline testing::AssertionResult Gives(const absl::StatusOr<Sliced>& actual, const Shape& shape,
                                      const std::vector<int32_t>& values) {
  if (!actual.ok()) return IsOk(actual);
  if (*actual == Sliced{shape, values}) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "got " << *actual;
}

}  // namespace tensorslice::test
