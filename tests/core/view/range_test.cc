#include "tensorslice/range.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "slicing.h"

namespace tensorslice::test {
namespace {

using enum DataType;
using enum ErrorReason;
using enum Framework;

constexpr std::array kFrameworks = {kNumpy, kOnnx, kOpenvino, kTensorflow, kPytorch};
constexpr uint64_t kMaxUnsigned = std::numeric_limits<uint64_t>::max();

int64_t Count(const Range& range) { return Must(Validate(range)).element_count(); }

// Also checks that each element is the same when it is computed on its own.
template <typename T>
std::vector<T> Values(const Range& range) {
  const Plan plan = Must(Plan::Make(range));
  std::vector<T> values(Count(range));
  EXPECT_TRUE(IsOk(plan.Run(CpuBackend(), {}, std::as_writable_bytes(std::span(values)))));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    T alone{};
    EXPECT_TRUE(
        IsOk(plan.Run(CpuBackend(), {}, {i, i + 1}, std::as_writable_bytes(std::span(&alone, 1)))));
    EXPECT_EQ(alone, values[i]) << "element " << i;
  }
  return values;
}

TEST(IntegerRange, MatchesALoop) {
  std::mt19937 random(1);
  std::uniform_int_distribution<int64_t> bound(-128, 127);
  for (int i = 0; i < 500; ++i) {
    const int64_t start = bound(random);
    const int64_t limit = bound(random);
    const int64_t delta = (1 + std::abs(bound(random)) / 4) * (limit < start ? -1 : 1);
    std::vector<int8_t> expected;
    for (int64_t value = start; delta > 0 ? value < limit : value > limit; value += delta) {
      expected.push_back(static_cast<int8_t>(value));
    }
    ASSERT_EQ(Values<int8_t>({start, limit, delta, kInt8, kFrameworks[i % 5]}), expected);
  }
}

TEST(IntegerRange, RoundsItsCountUp) {
  for (const Framework like : kFrameworks) {
    EXPECT_EQ(Values<int32_t>({0, 5, 2, kInt32, like}), (std::vector{0, 2, 4}));
    EXPECT_EQ(Values<float>({5, 0, -2, kFloat32, like}), (std::vector<float>{5, 3, 1}));
  }
}

TEST(IntegerRange, NeverOverflows) {
  EXPECT_EQ(Values<int32_t>({-2e9, 2e9, 1e9, kInt32}),
            (std::vector{-2'000'000'000, -1'000'000'000, 0, 1'000'000'000}));
  EXPECT_EQ(Values<int64_t>({kMin, kMax, kMax}), (std::vector<int64_t>{kMin, -1, kMax - 1}));
  EXPECT_EQ(Values<int64_t>({kMax, kMin, kMin}), (std::vector<int64_t>{kMax, -1}));
  EXPECT_EQ(Values<uint64_t>({kMaxUnsigned, 0, kMin, kUint64}),
            (std::vector<uint64_t>{kMaxUnsigned, kMax}));
}

TEST(IntegerRange, CountsExactlyPastTheReachOfADouble) {
  constexpr int64_t kStep = int64_t{1} << 53U;
  EXPECT_EQ(Values<int64_t>({0, kStep + 1, kStep}), (std::vector<int64_t>{0, kStep}));
  EXPECT_EQ(Count({0, kStep + 1, 1}), kStep + 1);
}

TEST(IntegerRange, NeedsOnlyItsElementsToFit) {
  EXPECT_EQ(Count({0, 256, 1, kUint8}), 256);
  EXPECT_EQ(Values<uint8_t>({2, -1, -1, kUint8}), (std::vector<uint8_t>{2, 1, 0}));
  EXPECT_EQ(Count({300, 300, 1, kUint8}), 0);
  EXPECT_TRUE(Fails(Validate({0, 257, 1, kUint8}), kInvalidRange, "256, but uint8 holds only 0"));
  EXPECT_TRUE(Fails(Validate({-129, 0, 1, kInt8}), kInvalidRange, "-129"));
}

TEST(IntegerRange, RefusesFractions) {
  EXPECT_TRUE(Fails(Validate({0.5, 3, 1}), kInvalidRange, "start is 0.5"));
  EXPECT_TRUE(Fails(Validate({0, 3.5, 1}), kInvalidRange, "limit is 3.5"));
  EXPECT_TRUE(Fails(Validate({0, 3, 1.5}), kInvalidRange, "delta is 1.5"));
}

TEST(Range, PointingAwayIsEmptyOrAnErrorByFramework) {
  for (const DataType type : {kInt64, kFloat32}) {
    for (const Framework like : {kNumpy, kOnnx, kOpenvino}) {
      EXPECT_EQ(Count({3, 0, 1, type, like}), 0);
      EXPECT_EQ(Count({0, 3, -1, type, like}), 0);
    }
    for (const Framework like : {kTensorflow, kPytorch}) {
      EXPECT_TRUE(Fails(Validate({3, 0, 1, type, like}), kInvalidRange, "points away"));
      EXPECT_TRUE(Fails(Validate({0, 3, -1, type, like}), kInvalidRange, "points away"));
      EXPECT_EQ(Count({3, 3, -1, type, like}), 0);
    }
  }
}

TEST(Range, RefusesWhatHasNoAnswer) {
  EXPECT_TRUE(Fails(Validate({0, 0, 0}), kZeroStep));
  EXPECT_TRUE(Fails(Validate({0, 1, -0.0, kFloat64}), kZeroStep));
  EXPECT_TRUE(Fails(Validate({0, 1, 1e-50, kFloat32, kOnnx}), kZeroStep, "zero in float32"));
  EXPECT_TRUE(Fails(Validate({0, INFINITY, 1, kFloat64}), kInvalidRange, "limit is inf"));
  EXPECT_TRUE(Fails(Validate({NAN, 1, 1, kInt32}), kInvalidRange, "start is nan"));
  EXPECT_TRUE(Fails(Validate({0, 1e5, 1, kFloat16, kTensorflow}), kInvalidRange, "overflows"));
  for (const DataType type : {kBool, kComplex64, kComplex128, kFloat8E4m3fn, kFloat8E5m2}) {
    EXPECT_TRUE(Fails(Validate({0, 1, 1, type}), kUnsupportedType, NameOf(type)));
  }
}

TEST(Range, HasLimitsOnItsLength) {
  EXPECT_TRUE(Fails(Validate({kMin, kMax, 1}), kLimitExceeded, "18446744073709551615 elements"));
  EXPECT_TRUE(Fails(Validate({0, kMax, 1}), kInvalidShape, "overflows"));
  EXPECT_TRUE(Fails(Validate({0, 1, 1e-300, kFloat64}), kLimitExceeded, "2^53"));
  EXPECT_TRUE(Fails(Validate({-1e308, 1e308, 1, kFloat64}), kLimitExceeded, "2^53"));
}

TEST(FloatRange, IsCountedInEachFrameworksPrecision) {
  EXPECT_EQ(Count({0, 0.3, 0.1, kFloat32, kNumpy}), 3);
  EXPECT_EQ(Count({0, 0.3, 0.1, kFloat32, kPytorch}), 3);
  EXPECT_EQ(Count({0, 0.3, 0.1, kFloat32, kOnnx}), 4);
  EXPECT_EQ(Count({1, 1.6, 0.1, kFloat32, kNumpy}), 7);
  EXPECT_EQ(Count({1, 1.6, 0.1, kFloat32, kTensorflow}), 6);
}

TEST(FloatRange, LikeNumpyStepsByTheGapBetweenItsFirstTwoElements) {
  EXPECT_EQ(Values<double>({0.5, 1.1, 0.1, kFloat64}),
            (std::vector{0.5, 0.6, 0.7, 0.7999999999999999, 0.8999999999999999, 0.9999999999999999,
                         1.0999999999999999}));
  EXPECT_EQ(Values<float>({16777216, 16777220, 1, kFloat32}), std::vector<float>(4, 16777216));
}

TEST(FloatRange, LikePytorchRoundsEachElementOnce) {
  EXPECT_EQ(Values<float>({0.1, 0.5, 0.05, kFloat32, kPytorch}),
            (std::vector{0.1F, 0.15F, 0.2F, 0.25F, 0.3F, 0.35F, 0.4F, 0.45F}));
  EXPECT_EQ(Values<float>({16777214, 16777220, 1, kFloat32, kPytorch}),
            (std::vector<float>{16777214, 16777215, 16777216, 16777216, 16777218, 16777220}));
  EXPECT_EQ(Values<double>({-5, 5, 1.4, kFloat64, kPytorch}),
            (std::vector{-5.0, -3.6, -2.2, -0.8000000000000007, 0.5999999999999996, 2.0,
                         3.3999999999999986, 4.799999999999999}));
}

TEST(FloatRange, OfBfloat16RoundsTiesToEvenAndKeepsThemAll) {
  std::vector<float> values;
  for (const uint32_t upper_half : Values<uint16_t>({241, 273, 1, kBfloat16, kPytorch})) {
    values.push_back(std::bit_cast<float>(upper_half << 16U));
  }
  EXPECT_EQ(values, (std::vector<float>{241, 242, 243, 244, 245, 246, 247, 248, 249, 250, 251,
                                        252, 253, 254, 255, 256, 256, 258, 260, 260, 260, 262,
                                        264, 264, 264, 266, 268, 268, 268, 270, 272, 272}));
}

TEST(FloatRange, OfSixteenBitsIsWorkedInFloat32LikeOpenvinoButNotLikeTensorflow) {
  // In bfloat16, position 257 itself rounds to 256.
  constexpr uint16_t kOne = 0x3F80;
  EXPECT_EQ(Values<uint16_t>({-256, 2, 1, kBfloat16, kOpenvino})[257], kOne);
  EXPECT_EQ(Values<uint16_t>({-256, 2, 1, kBfloat16, kTensorflow})[257], 0);
}

TEST(FloatRange, LikeTensorflowMultipliesInTheResultsType) {
  const std::vector<float> values = Values<float>({0.0, 379.0, 4.0319147, kFloat32, kTensorflow});
  ASSERT_EQ(values.size(), 95);
  for (int i = 0; i < 95; ++i) EXPECT_EQ(values[i], static_cast<float>(i) * 4.0319147F) << i;
  EXPECT_EQ(values.back(), 378.99997F);
}

}  // namespace
}  // namespace tensorslice::test
