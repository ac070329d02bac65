// NumPy's index: its text and its meaning.
#include "tensorslice/index.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <random>
#include <string>
#include <string_view>

#include "slicing.h"

namespace tensorslice::test {
namespace {

using enum ErrorReason;

absl::StatusOr<Sliced> Take(const Shape& shape, std::string_view text) {
  return SliceIota(shape, Must(ParseIndex(text)));
}

testing::AssertionResult Parses(std::string_view text, const Index& expected) {
  return testing::AssertionResult(Must(ParseIndex(text)) == expected);
}

TEST(IndexText, ReadsEveryKindOfTerm) {
  EXPECT_TRUE(
      Parses("-1, 1:2, ::-3, None, ..., [7, -3]",
             {-1, Slice{1, 2}, Slice{.step = -3}, NewAxis{}, Ellipsis{}, IndexList{7, -3}}));
  EXPECT_TRUE(Parses(":, ::, 3:, :3, None:None:None",
                     {Slice{}, Slice{}, Slice{3}, Slice{.stop = 3}, Slice{}}));
  EXPECT_TRUE(Parses("np.newaxis, Ellipsis, +1_000", {NewAxis{}, Ellipsis{}, 1000}));
  EXPECT_TRUE(Parses("\t[ 1 : - 2 ,\n]\n", {Slice{1, -2}}));
}

TEST(IndexText, TakesOuterBracketsForThoseOfTheSubscript) {
  for (const char* empty : {"", "[]", "()"}) EXPECT_TRUE(Parses(empty, {}));
  EXPECT_TRUE(Parses("[7, 3]", {7, 3}));
  EXPECT_TRUE(Parses("(7, 3)", {7, 3}));
  EXPECT_TRUE(Parses("[[7, 3]]", {IndexList{7, 3}}));
  EXPECT_TRUE(Parses("[7, 3],", {IndexList{7, 3}}));
  EXPECT_TRUE(Parses("[[]]", {IndexList{}}));
  EXPECT_TRUE(Parses("[1], [2]", {IndexList{1}, IndexList{2}}));
}

TEST(IndexText, ReadsWhatPythonPrints) {
  EXPECT_TRUE(Parses("[np.int64(3), np.int64(0)], :", {IndexList{3, 0}, Slice{}}));
  EXPECT_TRUE(Parses("(slice(1, None, None), 2)", {Slice{1}, 2}));
  EXPECT_TRUE(Parses("slice(np.int32(-1), 0, -2), slice(4), slice(None)",
                     {Slice{-1, 0, -2}, Slice{.stop = 4}, Slice{}}));
  EXPECT_TRUE(Parses("(array([3,\n 0]), Ellipsis)", {IndexList{3, 0}, Ellipsis{}}));
  EXPECT_TRUE(Parses("array([3], dtype=uint8)", {IndexList{3}}));
  EXPECT_TRUE(Parses("numpy.array([], dtype=np.int64)", {IndexList{}}));
  EXPECT_TRUE(Parses("\xEF\xBB\xBF[1:,\r\n 2]\r\n", {Slice{1}, 2}));
  for (const char* text : {"np.s_[1:, 2]", "s_[1:, 2]", "[numpy.index_exp[1:, 2]]"}) {
    EXPECT_TRUE(Parses(text, {Slice{1}, 2})) << text;
  }
  EXPECT_TRUE(Parses("np.s_[[1, 2]]", {IndexList{1, 2}}));
  for (const char* text : {"array([0, 1, ..., 9])", "array([1, 0], dtype=bool)", "np.float64(1)",
                           "np.int64(1", "slice()", "slice(1, 2, 3, 4)", "np.s_[1], 2", "np.1"}) {
    EXPECT_TRUE(Fails(ParseIndex(text), kIndexSyntax)) << text;
  }
}

TEST(IndexText, ATupleIsTheWholeIndexOrElseAList) {
  EXPECT_TRUE(Parses("[(1, 2)]", {1, 2}));
  EXPECT_TRUE(Parses("[(slice(1, None), 2)]", {Slice{1}, 2}));
  EXPECT_TRUE(Parses("[(0, 2), :]", {IndexList{0, 2}, Slice{}}));
  EXPECT_TRUE(Parses("((0, 2),)", {IndexList{0, 2}}));
  EXPECT_TRUE(Parses("(1), (2,), ()", {1, IndexList{2}, IndexList{}}));
}

TEST(IndexText, KeepsLongIntegersExactAndSaturatesLongerOnes) {
  EXPECT_TRUE(Parses("9007199254740993", {9007199254740993}));
  EXPECT_TRUE(Parses("-9223372036854775808:9223372036854775807", {Slice{kMin, kMax}}));
  EXPECT_TRUE(Parses("-99999999999999999999:9223372036854775808", {Slice{kMin, kMax}}));
}

TEST(IndexText, SaysWhereItStopsMakingSense) {
  EXPECT_TRUE(Fails(ParseIndex("[1:2, x]"), kIndexSyntax, "at character 7, found 'x'"));
  EXPECT_TRUE(Fails(ParseIndex("0, [1"), kIndexSyntax, "found the end"));
  EXPECT_TRUE(Fails(ParseIndex("\x1B"), kIndexSyntax, R"(found '\x1b')"));
  for (const char* text : {"1.5", "1 2", "1:2:3:4", ",", "1,,2", "..", "....", "-", "1_", "[1",
                           "1]", "True", "[[1:2]]", "[[[1]]]", "Nonesuch", "0x10"}) {
    EXPECT_TRUE(Fails(ParseIndex(text), kIndexSyntax)) << text;
  }
}

TEST(IndexText, LimitsItsTerms) {
  std::string longest = "...";
  for (int axis = 0; axis < kMaxRank; ++axis) longest += ", 0, None";
  EXPECT_TRUE(Gives(Take(Shape(kMaxRank, 1), longest), Shape(kMaxRank, 1), {0}));
  EXPECT_TRUE(Fails(ParseIndex(longest + ", 0"), kLimitExceeded, "65 terms"));
}

TEST(IndexText, IsReadOrRefusedWhateverItHolds) {
  constexpr std::string_view kAlphabet = "[](),:.-+_ 0129N\xFF";
  std::mt19937 random(1);
  for (int i = 0; i < 5000; ++i) {
    std::string text(random() % 8, ' ');
    for (char& character : text) character = kAlphabet[random() % kAlphabet.size()];
    const absl::StatusOr<Index> index = ParseIndex(text);
    ASSERT_TRUE(index.ok() || Fails(index, kIndexSyntax, "at character")) << text;
  }
}

TEST(NumpyIndex, WrapsAndClampsBounds) {
  EXPECT_TRUE(Gives(Take({2, 3}, "1:9, 1:9"), {1, 2}, {4, 5}));
  EXPECT_TRUE(Gives(Take({8}, "5:2"), {0}, {}));
  EXPECT_TRUE(Gives(Take({5}, "-9:-3"), {2}, {0, 1}));
  EXPECT_TRUE(Gives(Take({5}, "9:"), {0}, {}));
  EXPECT_TRUE(Gives(Take({5}, "9:2:-1"), {2}, {4, 3}));
  EXPECT_TRUE(Gives(Take({4}, "-5:-9:-1"), {0}, {}));
}

TEST(NumpyIndex, GoesBackwardThroughTheFirstElement) {
  EXPECT_TRUE(Gives(Take({5}, "0::-1"), {1}, {0}));
  EXPECT_TRUE(Gives(Take({5}, "::-2"), {3}, {4, 2, 0}));
  EXPECT_TRUE(Gives(Take({4}, "2:-9:-1"), {3}, {2, 1, 0}));
  EXPECT_TRUE(Gives(Take({4}, "2:-1:-1"), {0}, {}));
  EXPECT_TRUE(Gives(Take({3, 2}, "::-1"), {3, 2}, {4, 5, 2, 3, 0, 1}));
}

TEST(NumpyIndex, DropsAddsAndSkipsAxes) {
  EXPECT_TRUE(Gives(Take({3, 4}, "0, :"), {4}, {0, 1, 2, 3}));
  EXPECT_TRUE(Gives(Take({2, 3}, "..., 1"), {2}, {1, 4}));
  EXPECT_TRUE(Gives(Take({2, 3}, "-1, ..., -3"), {}, {3}));
  EXPECT_TRUE(Gives(Take({}, ""), {}, {0}));
  EXPECT_TRUE(Gives(Take({}, "None, ..., None"), {1, 1}, {0}));
  EXPECT_TRUE(Gives(Take({0, 3}, "::-1, 2"), {0}, {}));
}

TEST(NumpyIndex, IsNotFooledByAResultOfTheSourcesShape) {
  EXPECT_TRUE(Gives(Take({2, 2}, "::-1, 0:2"), {2, 2}, {2, 3, 0, 1}));
  EXPECT_TRUE(Gives(Take({2, 3}, "None, 1"), {1, 3}, {3, 4, 5}));
}

TEST(NumpyIndex, TakesExtremeIntegersAsOrdinary) {
  EXPECT_TRUE(Gives(SliceIota({3}, Index{Slice{kMin, kMax}}), {3}, {0, 1, 2}));
  EXPECT_TRUE(Gives(SliceIota({3}, Index{Slice{kMax, kMin, -1}}), {3}, {2, 1, 0}));
  EXPECT_TRUE(Gives(SliceIota({3, 2}, Index{Slice{.step = kMin}}), {1, 2}, {4, 5}));
  for (const int64_t step : {kMax32, kMax}) {
    EXPECT_TRUE(Gives(SliceIota({3, 2}, Index{Slice{1, kMax, step}}), {1, 2}, {2, 3}));
  }
  const TensorSpec longest = Must(TensorSpec::Make(DataType::kUint8, {kMax}));
  EXPECT_EQ(Must(Validate(Index{Slice{.step = -1}}, longest)).shape(), Shape{kMax});
  EXPECT_EQ(Must(Validate(Index{Slice{.step = kMax - 1}}, longest)).shape(), Shape{2});
}

TEST(NumpyIndex, ReachesPastFourGibibytes) {
  constexpr int64_t kRow = int64_t{1} << 31U;
  void* pages = mmap(nullptr, 3 * kRow, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  const std::span source(static_cast<char*>(pages), 3 * kRow);
  for (int row = 0; row < 3; ++row) source[row * kRow + 5] = "abc"[row];
  const auto take = [&](std::string_view index) {
    const Layout layout{Must(TensorSpec::Make(DataType::kUint8, {3, kRow}))};
    const Plan plan = Must(Plan::Make(Must(ParseIndex(index)), layout));
    std::string out(plan.result().byte_count(), '?');
    EXPECT_TRUE(IsOk(
        plan.Run(CpuBackend(), std::as_bytes(source), std::as_writable_bytes(std::span(out)))));
    return out;
  };
  EXPECT_EQ(take("2, 5"), "c");
  EXPECT_EQ(take("::-1, 5"), "cba");
  EXPECT_EQ(take("::2, 5:6"), "ac");
  EXPECT_EQ(take("[2, 0, 2], 5"), "cac");
  munmap(pages, source.size());
}

TEST(NumpyIndex, NamesWhatIsWrong) {
  EXPECT_TRUE(Fails(Take({2, 3}, ":, 3"), kIndexOutOfRange, "3 is out of range for axis 1 of len"));
  EXPECT_TRUE(Fails(Take({2, 3}, "-3"), kIndexOutOfRange, "-3"));
  EXPECT_TRUE(Fails(Take({0}, "0"), kIndexOutOfRange, "length 0"));
  EXPECT_TRUE(Fails(SliceIota({2}, Index{kMin}), kIndexOutOfRange, "-9223372036854775808"));
  EXPECT_TRUE(Fails(Take({2, 0}, "None, :, ::0"), kZeroStep, "axis 1"));
  EXPECT_TRUE(Fails(Take({2}, "0, 0"), kInvalidIndex, "too many"));
  EXPECT_TRUE(Fails(Take({2}, "..., ..."), kInvalidIndex, "one ellipsis"));
  EXPECT_TRUE(Fails(Take(Shape(kMaxRank, 1), "None"), kLimitExceeded, "rank 33"));
}

TEST(IndexLists, KeepOrderAndRepeats) {
  EXPECT_TRUE(Gives(Take({4, 3}, "[3, -4, 3], :2"), {3, 2}, {9, 10, 0, 1, 9, 10}));
  EXPECT_TRUE(Gives(Take({2, 3}, ":, [2, 0]"), {2, 2}, {2, 0, 5, 3}));
  EXPECT_TRUE(Gives(Take({2, 3}, ":, []"), {2, 0}, {}));
}

TEST(IndexLists, MoveToTheFrontWhenPartedFromAnInteger) {
  EXPECT_TRUE(Gives(Take({2, 3, 4}, "0, :, [1, 2]"), {2, 3}, {1, 5, 9, 2, 6, 10}));
  EXPECT_TRUE(Gives(Take({2, 3, 4}, ":, 0, [1, 2, 3]"), {2, 3}, {1, 2, 3, 13, 14, 15}));
  EXPECT_TRUE(Gives(Take({2, 3, 4}, ":, 0, ..., [1, 2, 3]"), {3, 2}, {1, 13, 2, 14, 3, 15}));
  EXPECT_TRUE(Gives(Take({2, 3}, "1, None, [2, 0]"), {2, 1}, {5, 3}));
  EXPECT_TRUE(Gives(Take({2, 3}, "None, 1, [2, 0]"), {1, 2}, {5, 3}));
}

TEST(IndexLists, AreChecked) {
  EXPECT_TRUE(Fails(Take({4}, "[[0, 4]]"), kIndexOutOfRange, "list entry 1: index 4"));
  EXPECT_TRUE(Fails(Take({4, 4}, "[0], [4]"), kIndexOutOfRange, "axis 1"));
  const TensorSpec table = Must(TensorSpec::Make(DataType::kUint8, {1, 2}));
  EXPECT_EQ(Must(Validate(Index{IndexList(kMaxListEntries)}, table)).shape()[0], kMaxListEntries);
  EXPECT_TRUE(Fails(Validate(Index{IndexList(kMaxListEntries + 1)}, table), kLimitExceeded));
  const TensorSpec wide = Must(TensorSpec::Make(DataType::kUint8, {1, kMax}));
  EXPECT_TRUE(Fails(Validate(Index{IndexList{0, 0}}, wide), kInvalidShape, "overflows"));
}

}  // namespace
}  // namespace tensorslice::test
