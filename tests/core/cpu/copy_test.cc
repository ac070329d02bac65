#include <gtest/gtest.h>

#include "core/plan/slice_model.h"
#include "harness.h"
#include "support/status.h"
#include "tensorslice/plan.h"

namespace tensorslice::test {
namespace {

// Checks the whole result and a random part of it.
testing::AssertionResult MatchesModel(const SliceCase& slice, Random& random) {
  const Bytes source = random.Noise(slice.layout.spec.byte_count());
  const ModelResult model = ModelSlice(slice, source);
  const Plan plan = Must(Plan::Make(slice.index, slice.layout));
  if (plan.result().shape() != model.shape) {
    return testing::AssertionFailure() << slice.ToString() << " gave " << plan.ToString();
  }
  const int width = ByteWidth(plan.result().type());
  const int64_t count = plan.result().element_count();
  for (const ElementRange range : {ElementRange{0, count}, random.RangeWithin(count)}) {
    const auto expected = std::span(model.bytes).subspan(range.begin * width, range.size() * width);
    auto result = Yields(plan, source, range, expected, random);
    if (!result) return result << " for " << slice.ToString();
  }
  return testing::AssertionSuccess();
}

class RandomSlices : public testing::TestWithParam<int> {};

TEST_P(RandomSlices, MatchTheModel) {
  Random random(GetParam());
  for (int i = 0; i < 1000; ++i) {
    ASSERT_TRUE(MatchesModel(RandomSlice(random, i % 50 == 0 ? 300'000 : 20'000), random));
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomSlices, testing::Range(0, 4));

}  // namespace
}  // namespace tensorslice::test
