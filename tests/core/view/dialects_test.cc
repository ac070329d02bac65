#include "tensorslice/dialects.h"

#include <gtest/gtest.h>

#include "slicing.h"

namespace tensorslice::test {
namespace {

using enum ErrorReason;

absl::StatusOr<Sliced> Strided(const Shape& shape, const StridedSlice& slice) {
  return SliceIota(shape, slice);
}
absl::StatusOr<Sliced> Onnx(const Shape& shape, const OnnxSlice& slice) {
  return SliceIota(shape, slice);
}
absl::StatusOr<Sliced> Arm(const Shape& shape, const ArmSlice& slice) {
  return SliceIota(shape, slice);
}

TEST(StridedSlice, IsNumpysSliceWithoutMasks) {
  EXPECT_TRUE(Gives(Strided({2, 4}, {{1, -1}, {9, 0}, {1, -2}}), {1, 2}, {7, 5}));
  EXPECT_TRUE(Gives(Strided({3, 2}, {{1}, {2}}), {1, 2}, {2, 3}));
  EXPECT_TRUE(Gives(Strided({3}, {{kMax}, {kMin}, {kMin}}), {1}, {2}));
  EXPECT_TRUE(Gives(Strided({}, {}), {}, {0}));
}

TEST(StridedSlice, OmitsMaskedBounds) {
  EXPECT_TRUE(Gives(Strided({4}, {.begin = {1}, .end = {1}, .strides = {-1}, .begin_mask = 1}), {2},
                    {3, 2}));
  EXPECT_TRUE(
      Gives(Strided({4}, {.begin = {1}, .end = {1}, .strides = {-1}, .end_mask = 1}), {2}, {1, 0}));
}

TEST(StridedSlice, GivesMaskBitsToEntriesNotAxes) {
  const StridedSlice slice{{0, 0, 2}, {0, 1, 0}, {1, 1, 1}, 0b010, 0b100, /*ellipsis_mask=*/0b001};
  EXPECT_TRUE(Gives(Strided({2, 2, 4}, slice), {2, 1, 2}, {2, 3, 10, 11}));
  EXPECT_TRUE(Gives(
      Strided({2, 3}, {.begin = {0, 1}, .end = {0, 0}, .new_axis_mask = 1, .shrink_axis_mask = 2}),
      {1, 3}, {3, 4, 5}));
}

TEST(StridedSlice, IgnoresBitsPastTheLastEntryButASecondEllipsis) {
  constexpr uint64_t kPast = ~uint64_t{1};
  EXPECT_TRUE(Gives(Strided({3}, {{1}, {2}, {1}, kPast, kPast, 0b100, kPast, kPast}), {1}, {1}));
  EXPECT_TRUE(Fails(Strided({3}, {.begin = {1}, .end = {2}, .ellipsis_mask = 0b1100}),
                    kInvalidIndex, "ellipsis_mask"));
}

TEST(StridedSlice, RanksOverlappingMasks) {
  EXPECT_TRUE(Gives(Strided({3}, {{1}, {2}, {0}, 1, 1, 1, 1, 1}), {3}, {0, 1, 2}));
  EXPECT_TRUE(Gives(Strided({3}, {{1}, {2}, {0}, 1, 1, 0, 1, 1}), {1, 3}, {0, 1, 2}));
  EXPECT_TRUE(Gives(Strided({3}, {{1}, {2}, {1}, 1, 1, 0, 0, 1}), {}, {1}));
}

TEST(StridedSlice, ShrinksByBeginAlone) {
  const auto shrink = [](int64_t begin, int64_t stride) {
    return Strided({4}, {.begin = {begin}, .end = {0}, .strides = {stride}, .shrink_axis_mask = 1});
  };
  EXPECT_TRUE(Gives(shrink(-1, 1), {}, {3}));
  EXPECT_TRUE(Gives(shrink(2, kMax), {}, {2}));
  EXPECT_TRUE(Fails(shrink(-5, 1), kIndexOutOfRange, "-5"));
  EXPECT_TRUE(Fails(shrink(0, -1), kInvalidIndex, "strides[0] is -1"));
  EXPECT_TRUE(Fails(shrink(0, 0), kZeroStep, "strides[0]"));
  EXPECT_TRUE(Fails(Strided({2, 3}, {.begin = {3, 0}, .end = {4, 1}, .shrink_axis_mask = 3}),
                    kIndexOutOfRange, "axis 0 of length 2"));
}

TEST(StridedSlice, RefusesVectorsOfTheWrongLength) {
  EXPECT_TRUE(Fails(Strided({3}, {{0}, {}}), kInvalidIndex, "end has 0 entries, but begin has 1"));
  EXPECT_TRUE(Fails(Strided({3}, {{0}, {1}, {1, 1}}), kInvalidIndex, "strides has 2"));
  EXPECT_TRUE(Fails(Strided({3}, {{0, 0}, {1, 1}}), kInvalidIndex, "too many"));
  const std::vector<int64_t> many(100);
  EXPECT_TRUE(Fails(Strided({3}, {many, many}), kInvalidIndex, "100 entries"));
}

TEST(OnnxSlice, SlicesTheNamedAxesAndKeepsTheRank) {
  EXPECT_TRUE(Gives(Onnx({2, 3}, {{1}, {2}}), {1, 3}, {3, 4, 5}));
  EXPECT_TRUE(Gives(Onnx({2, 3}, {{0, 1}, {kMax, 2}, {-1, 0}, {2, 1}}), {1, 2}, {3, 5}));
  EXPECT_TRUE(Gives(Onnx({}, {}), {}, {0}));
}

TEST(OnnxSlice, ClampsTheStartIntoTheAxisGoingBackward) {
  EXPECT_TRUE(Gives(Onnx({4}, {{9}, {0}, {0}, {-1}}), {3}, {3, 2, 1}));
  EXPECT_TRUE(Gives(Onnx({4}, {{-5}, {-9}, {0}, {-1}}), {1}, {0}));
  EXPECT_TRUE(Gives(Onnx({4}, {{kMin}, {kMin}, {0}, {kMin}}), {1}, {0}));
  EXPECT_TRUE(Gives(Onnx({4}, {{-1}, {-kMax32}, {0}, {-1}}), {4}, {3, 2, 1, 0}));
  EXPECT_TRUE(Gives(Onnx({0}, {{-5}, {-9}, {0}, {-1}}), {0}, {}));
}

TEST(OnnxSlice, GivesTheLargestEndNoSpecialMeaning) {
  for (const int64_t end : {kMax32, kMax}) {
    EXPECT_TRUE(Gives(Onnx({4}, {{-1}, {end}, {0}, {-1}}), {0}, {}));
  }
}

TEST(OnnxSlice, RefusesBadAxesAndSteps) {
  EXPECT_TRUE(Fails(Onnx({2, 3}, {{0, 0}, {2, 2}, {0, 0}}), kInvalidIndex, "axis 0 is repeated"));
  EXPECT_TRUE(Fails(Onnx({2, 3}, {{0, 0}, {2, 2}, {1, -1}}), kInvalidIndex, "axis 1 is repeated"));
  for (const int64_t axis : {int64_t{2}, int64_t{-3}, kMin, kMax}) {
    EXPECT_TRUE(Fails(Onnx({2, 3}, {{0}, {1}, {axis}}), kInvalidIndex, "does not exist"));
  }
  EXPECT_TRUE(Fails(Onnx({2}, {{0, 0}, {1, 1}}), kInvalidIndex, "axis 1 does not exist"));
  EXPECT_TRUE(Fails(Onnx({2, 0}, {{0}, {1}, {1}, {0}}), kZeroStep, "axis 1"));
  EXPECT_TRUE(Fails(Onnx({2}, {{0}, {}}), kInvalidIndex, "ends has 0"));
  EXPECT_TRUE(Fails(Onnx({2}, {{0}, {1}, {0, 1}}), kInvalidIndex, "axes has 2"));
  EXPECT_TRUE(Fails(Onnx({2}, {{0}, {1}, {0}, {1, 1}}), kInvalidIndex, "steps has 2"));
}

TEST(ArmSlice, CountsCoordinatesFromTheInnermostAxis) {
  EXPECT_TRUE(Gives(Arm({2, 3}, {{1, 0}, {3, 1}}), {1, 2}, {1, 2}));
  EXPECT_TRUE(Gives(Arm({2, 3}, {{2}, {3}}), {2, 1}, {2, 5}));
  EXPECT_TRUE(Gives(Arm({2, 3}, {{1, 1}, {2}}), {1, 1}, {4}));
  EXPECT_TRUE(Gives(Arm({2, 3}, {{}, {1}}), {2, 1}, {0, 3}));
}

TEST(ArmSlice, RunsToTheEndForEveryNegativeOrLargeEnd) {
  for (const int64_t end : {int64_t{-1}, int64_t{-2}, kMin, int64_t{7}, kMax}) {
    EXPECT_TRUE(Gives(Arm({6}, {{1}, {end}}), {5}, {1, 2, 3, 4, 5}));
  }
}

TEST(ArmSlice, AllowsEmptyResultsAndRanksAboveFour) {
  EXPECT_TRUE(Gives(Arm({6}, {{4}, {2}}), {0}, {}));
  EXPECT_TRUE(Gives(Arm({2, 0}, {{3}, {-1}}), {2, 0}, {}));
  EXPECT_TRUE(Gives(Arm({2, 1, 1, 1, 2}, {{0, 0, 0, 0, 1}, {}}), {1, 1, 1, 1, 2}, {2, 3}));
}

TEST(ArmSlice, RefusesAStartOutsideTheAxis) {
  EXPECT_TRUE(Fails(Arm({6}, {{-1}, {3}}), kInvalidIndex, "starts[0] is -1"));
  EXPECT_TRUE(Fails(Arm({2, 6}, {{6}, {-1}}), kIndexOutOfRange, "axis 1 of length 6"));
  EXPECT_TRUE(Fails(Arm({6}, {{0}, {1, 1}}), kInvalidIndex, "2 coordinates"));
}

}  // namespace
}  // namespace tensorslice::test
