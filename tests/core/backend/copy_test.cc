#include <gtest/gtest.h>

#include <cstring>
#include <numeric>
#include <thread>

#include "core/plan/slice_model.h"
#include "harness.h"
#include "support/status.h"
#include "tensorslice/plan.h"

namespace tensorslice::test {
namespace {

using enum DataType;

constexpr std::array kEveryWidth = {kUint8, kInt16, kFloat32, kInt64, kComplex128};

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

TEST(Copy, RunsOfEveryLength) {
  Random random(1);
  for (int length = 1; length < 600; length += length < 140 ? 1 : 23) {
    ASSERT_TRUE(MatchesModel(Case(kUint8, {5, length}, "::-1"), random));
  }
}

// The first and the last element of the source are both taken, so each lies at a guard page.
TEST(Copy, StepsAtEveryWidthAndRowLength) {
  Random random(2);
  for (const DataType type : kEveryWidth) {
    for (const int step : {-9, -4, -3, -2, -1, 2, 3, 4, 5, 8, 9, 17}) {
      for (const int count : {2, 5, 15, 16, 17, 33, 70, 300}) {
        const Shape shape = {300 / count + 1, (count - 1) * std::abs(step) + 1};
        ASSERT_TRUE(MatchesModel(Case(type, shape, absl::StrFormat("::-1, ::%d", step)), random));
      }
    }
  }
}

TEST(Copy, PixelsOfEverySize) {
  Random random(3);
  for (const DataType type : {kUint8, kInt16, kFloat32}) {
    for (const int channels : {2, 3, 4, 5, 7, 16, 17}) {
      for (const char* index : {"..., ::-1", "..., 1:", "..., -1", ":, ::-1", "::2, ::2",
                                ":, ::-1, ::-1", "..., [1, 0, -1]", "..., [0, 0]"}) {
        for (const int width : {64, 171})
          ASSERT_TRUE(MatchesModel(Case(type, {5, width, channels}, index), random));
      }
    }
  }
}

TEST(Copy, ColumnMajorSourcesOfSeveralTiles) {
  Random random(4);
  for (const DataType type : kEveryWidth) {
    const int64_t side = 140 / ByteWidth(type) * 2 + 3;
    for (const char* index : {"...", "::-1", "1::2, ::-1", "[2, 0, 0, -1], 1:", ":, [3, 1]"}) {
      ASSERT_TRUE(MatchesModel(Case(type, {side, 27, 11}, index, AxisOrder::kColumnMajor), random));
    }
  }
}

TEST(Copy, ColumnMajorSourceCutIntoBlocksBothWays) {
  Random random(5);
  EXPECT_TRUE(MatchesModel(Case(kUint8, {523, 531}, "...", AxisOrder::kColumnMajor), random));
  for (const DataType type : kEveryWidth) {
    // Rows of the output are whole cache lines, or each starts elsewhere in one.
    for (const int64_t row_length : {1088, 1043}) {
      const Shape shape = {272 / ByteWidth(type) + 1, row_length};
      ASSERT_TRUE(MatchesModel(Case(type, shape, "...", AxisOrder::kColumnMajor), random));
    }
  }
}

TEST(Copy, LongListsOfRowsOfEveryKind) {
  Random random(6);
  for (const int row_bytes : {1, 4, 12, 64, 65, 300}) {
    IndexList rows(700);
    for (int64_t& row : rows) row = random.Between(-50, 49);
    const Layout table{Must(TensorSpec::Make(kUint8, {50, row_bytes}))};
    ASSERT_TRUE(MatchesModel({table, {rows}}, random));
    ASSERT_TRUE(MatchesModel({table, {rows, Slice{.step = -1}}}, random));
  }
}

using Values = std::vector<int32_t>;

// Slices 0, 1, 2, ... in chunks of `chunk` elements.
Values SliceIota(const Shape& shape, std::string_view index, int64_t chunk = 1000) {
  const SliceCase slice = Case(kInt32, shape, index);
  Values source(slice.layout.spec.element_count());
  std::iota(source.begin(), source.end(), 0);
  const Plan plan = Must(Plan::Make(slice.index, slice.layout));
  Values out(plan.result().element_count(), -1);
  for (int64_t at = 0; at < std::ssize(out); at += chunk) {
    const ElementRange range{at, std::min<int64_t>(at + chunk, std::ssize(out))};
    EXPECT_TRUE(IsOk(plan.Run(SplittingBackend(), std::as_bytes(std::span(source)), range,
                              std::as_writable_bytes(std::span(out).subspan(at, range.size())))));
  }
  return out;
}

TEST(Copy, AResultShapedLikeItsSourceIsNoPlainCopy) {
  EXPECT_EQ(SliceIota({3, 2}, "::-1, 0:2"), (Values{4, 5, 2, 3, 0, 1}));
  EXPECT_EQ(SliceIota({2, 3}, "None, 1"), (Values{3, 4, 5}));
}

TEST(Copy, HugeStepsTakeOneElement) {
  EXPECT_EQ(SliceIota({2, 4}, ":, 1::2147483647"), (Values{1, 5}));
  EXPECT_EQ(SliceIota({2, 4}, ":, 1::9223372036854775807"), (Values{1, 5}));
  EXPECT_EQ(SliceIota({2, 4}, ":, ::-9223372036854775808"), (Values{3, 7}));
}

TEST(Copy, StartsAreClamped) {
  EXPECT_EQ(SliceIota({4}, "-100:2"), (Values{0, 1}));
  EXPECT_EQ(SliceIota({4}, "100:1:-1"), (Values{3, 2}));
  EXPECT_EQ(SliceIota({4}, "100:"), Values{});
}

TEST(Copy, ABackwardSliceReachesZeroInChunksOfAnySize) {
  for (int chunk = 1; chunk <= 6; ++chunk) {
    EXPECT_EQ(SliceIota({2, 5}, "::-1, ::-2", chunk), (Values{9, 7, 5, 4, 2, 0}));
  }
}

TEST(Copy, OffsetsPastFourGibibytes) {
  constexpr int64_t kRows = 40;
  constexpr int64_t kRowBytes = int64_t{1} << 27U;
  const GuardedPages sparse(kRows * kRowBytes);

  // The same slices of the rows' ends alone give the expected results.
  constexpr int64_t kEndBytes = 600;
  Random random(7);
  const Bytes ends = random.Noise(kRows * kEndBytes);
  for (int64_t row = 0; row < kRows; ++row) {
    std::memcpy(&sparse.bytes()[(row + 1) * kRowBytes - kEndBytes], &ends[row * kEndBytes],
                kEndBytes);
  }
  const auto check = [&](const SliceCase& whole, const SliceCase& small) {
    const Bytes expected = ModelSlice(small, ends).bytes;
    Bytes out(expected.size());
    const Plan plan = Must(Plan::Make(whole.index, whole.layout));
    EXPECT_TRUE(IsOk(plan.Run(SplittingBackend(), sparse.bytes(), out)));
    EXPECT_TRUE(out == expected) << whole.ToString();
  };
  for (const char* index : {":, -600:", "::-1, -600::2", "::39, -7:", ":, -1",
                            "[39, 0, 33], -99:", "[39, 0, 33], -9:", "-1, :-600:-1"}) {
    check(Case(kUint8, {kRows, kRowBytes}, index), Case(kUint8, {kRows, kEndBytes}, index));
  }
  check(Case(kUint8, {kRowBytes, kRows}, "-600:", AxisOrder::kColumnMajor),
        Case(kUint8, {kEndBytes, kRows}, "...", AxisOrder::kColumnMajor));
}

TEST(Copy, OnePlanRunsRepeatedlyFromManyThreads) {
  Random random(8);
  const SliceCase slice = Case(kInt16, {9, 300, 3}, "[-1, 4, 4, 0], -2::-1, ::-1");
  const Bytes source = random.Noise(slice.layout.spec.byte_count());
  const Bytes expected = ModelSlice(slice, source).bytes;
  const Plan plan = Must(Plan::Make(slice.index, slice.layout));
  const Backend& backend = SplittingBackend();
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int run = 0; run < 20; ++run) {
        Bytes out(expected.size());
        EXPECT_TRUE(IsOk(plan.Run(backend, source, out)));
        EXPECT_TRUE(out == expected);
      }
    });
  }
}

}  // namespace
}  // namespace tensorslice::test
