#include <gtest/gtest.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "core/plan/slice_model.h"
#include "harness.h"
#include "support/status.h"
#include "tensorslice/plan.h"

namespace tensorslice::test {
namespace {

using enum DataType;
using enum Framework;

constexpr std::array kFrameworks = {kNumpy, kOnnx, kOpenvino, kTensorflow, kPytorch};

// The value of a non-negative 16-bit float, taking infinity for the next power of two.
double Decode16(int bits, DataType type) {
  const int fraction_bits = type == kFloat16 ? 10 : 7;
  const int bias = type == kFloat16 ? 15 : 127;
  const int exponent = bits >> fraction_bits;
  const int fraction = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
  return std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits);
}

int Infinity16(DataType type) { return type == kFloat16 ? 0x7C00 : 0x7F80; }

// The bits of the nearest value of `type`, found for 16 bits by searching all values.
uint64_t Encode(double value, DataType type) {
  if (type == kFloat64) return std::bit_cast<uint64_t>(value);
  if (type == kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  int below = 0;
  int above = Infinity16(type);
  while (above - below > 1) {
    const int middle = (below + above) / 2;
    (Decode16(middle, type) <= std::abs(value) ? below : above) = middle;
  }
  const double halfway = (Decode16(below, type) + Decode16(above, type)) / 2;
  const bool up = std::abs(value) > halfway || (std::abs(value) == halfway && above % 2 == 0);
  return (std::signbit(value) ? 0x8000 : 0) + (up ? above : below);
}

double Round(double value, DataType type) {
  if (type == kFloat64) return value;
  if (type == kFloat32) return static_cast<float>(value);
  const int magnitude = static_cast<int>(Encode(std::abs(value), type));
  return std::copysign(magnitude == Infinity16(type) ? HUGE_VAL : Decode16(magnitude, type), value);
}

// The bits of element `i`, by each framework's own formula.
uint64_t ModelElement(const Range& range, int64_t i) {
  if (const auto* start = std::get_if<int64_t>(&range.start)) {
    return *start + static_cast<uint64_t>(i) * std::get<int64_t>(range.delta);
  }
  const DataType type = range.type;
  const bool is_16_bit = type == kFloat16 || type == kBfloat16;
  const auto term = [&](double start, double delta, DataType in) {
    const double product = Round(Round(static_cast<double>(i), in) * Round(delta, in), in);
    return Encode(Round(Round(start, in) + product, in), type);
  };
  const double start = std::get<double>(range.start);
  const double delta = std::get<double>(range.delta);
  if (range.like == kPytorch) return term(start, delta, is_16_bit ? kFloat32 : kFloat64);
  if (range.like == kOpenvino && is_16_bit) {
    return term(Round(start, type), Round(delta, type), kFloat32);
  }
  if (range.like != kNumpy) return term(start, delta, type);
  const double first = Round(start, type);
  const double second = Round(start + delta, type);
  if (i < 2) return Encode(i == 0 ? first : second, type);
  return term(first, second - first, is_16_bit ? kFloat32 : type);
}

testing::AssertionResult MatchesModel(const Range& range, ElementRange part, Random& random) {
  const int width = ByteWidth(range.type);
  Bytes expected(part.size() * width);
  for (int64_t i = 0; i < part.size(); ++i) {
    const uint64_t bits = ModelElement(range, part.begin + i);
    std::memcpy(&expected[i * width], &bits, width);
  }
  return Yields(Must(Plan::Make(range)), {}, part, expected, random)
         << " like framework " << static_cast<int>(range.like);
}

int64_t CountOf(const Range& range) { return Must(Validate(range)).element_count(); }

// Checks the start of a range, its end, and a part somewhere between.
testing::AssertionResult MatchesModel(const Range& range, Random& random) {
  const int64_t count = CountOf(range);
  const int64_t size = std::min(count, random.Between(1, 80));
  for (const int64_t begin : {int64_t{0}, random.Between(0, count - size), count - size}) {
    if (auto result = MatchesModel(range, {begin, begin + size}, random); !result) return result;
  }
  return testing::AssertionSuccess();
}

double Fraction(Random& random) { return static_cast<double>(random.Between(-999, 999)) / 1000; }

TEST(Fill, RandomIntegersOfEveryType) {
  Random random(1);
  for (const DataType type : {kInt8, kInt16, kInt32, kInt64, kUint8, kUint16, kUint32, kUint64}) {
    const int64_t highest = INT64_MAX >> (64 - 8 * ByteWidth(type));
    const int64_t lowest = TraitsOf(type).kind == TypeKind::kSigned ? -highest / 2 : 0;
    for (int i = 0; i < 40; ++i) {
      const int64_t start = random.Between(lowest, highest / 2);
      const int64_t limit = random.Between(lowest, highest / 2);
      const int64_t step =
          ByteWidth(type) + random.Between(0, random.OneOf({int64_t{3}, highest / 100}));
      const Range range{start, limit, start < limit ? step : -step, type, kFrameworks[i % 5]};
      ASSERT_TRUE(MatchesModel(range, random));
    }
  }
}

TEST(Fill, RandomFloatsOfEveryTypeAndFramework) {
  Random random(2);
  for (const DataType type : {kFloat16, kBfloat16, kFloat32, kFloat64}) {
    for (const Framework like : kFrameworks) {
      for (int i = 0; i < 25; ++i) {
        const double start = Fraction(random) * random.OneOf({0.0, 1e-5, 1.0, 300.0});
        const double delta = (Fraction(random) + 2) * random.OneOf({1e-6, -1e-3, 0.1, -1.0});
        const double limit = start + delta * random.OneOf({3, 100, 5000});
        ASSERT_TRUE(MatchesModel({start, limit, delta, type, like}, random));
      }
    }
  }
}

TEST(Fill, PositionsThatNarrowerTypesCannotCount) {
  Random random(3);
  for (const int64_t position : {1LL << 24, (1LL << 25) + (1LL << 17), 1LL << 31, 1LL << 32,
                                 (1LL << 40) + (1LL << 32), (1LL << 52) + (1LL << 28)}) {
    const ElementRange part{position - 20, position + 20};
    ASSERT_TRUE(MatchesModel({int64_t{-7}, INT64_MAX / 8, int64_t{3}}, part, random));
    for (const DataType type : {kBfloat16, kFloat32, kFloat64}) {
      for (const Framework like : kFrameworks) {
        ASSERT_TRUE(MatchesModel({0.5, 0x1p52, 0.75, type, like}, part, random));
      }
    }
  }
}

TEST(Fill, ZerosSubnormalsAndInfinities) {
  Random random(4);
  for (const Framework like : {kNumpy, kPytorch}) {
    for (const Range& range : std::initializer_list<Range>{{65400.0, 65600.0, 4.0, kFloat16, like},
                                                           {-3e38, -4e38, -2e36, kBfloat16, like},
                                                           {3e38, 4e38, 2e36, kFloat32, like},
                                                           {-2e-7, 2e-7, 1e-8, kFloat16, like}}) {
      ASSERT_TRUE(MatchesModel(range, {0, CountOf(range)}, random));
    }
  }
  ASSERT_TRUE(MatchesModel({6e4, 3e5, 6e4, kFloat16, kNumpy}, {0, 4}, random));
  ASSERT_TRUE(MatchesModel({0.0, 9e3, 0.125, kFloat16, kOnnx}, {65500, 65540}, random));
  for (const Framework like : kFrameworks) {
    for (const DataType type : {kFloat16, kBfloat16, kFloat32, kFloat64}) {
      ASSERT_TRUE(MatchesModel({-0.0, -3.0, -1.0, type, like}, {0, 3}, random));
      ASSERT_TRUE(MatchesModel({-0.0, 3.0, 1.0, type, like}, {0, 3}, random));
    }
    ASSERT_TRUE(MatchesModel({-2e-39, 2e-39, 1e-40, kBfloat16, like}, {0, 35}, random));
    ASSERT_TRUE(MatchesModel({-2e-44, 2e-44, 3e-45, kFloat32, like}, {0, 12}, random));
  }
}

template <typename T>
std::vector<T> ValuesOf(const Range& range, int64_t chunk = 1'000'000) {
  const Plan plan = Must(Plan::Make(range));
  std::vector<T> out(plan.result().element_count());
  for (int64_t at = 0; at < std::ssize(out); at += chunk) {
    const ElementRange part{at, std::min<int64_t>(at + chunk, std::ssize(out))};
    EXPECT_TRUE(IsOk(plan.Run(SplittingBackend(), {}, part,
                              std::as_writable_bytes(std::span(out).subspan(at, part.size())))));
  }
  return out;
}

TEST(Fill, KnownValues) {
  using Ints = std::vector<int32_t>;
  EXPECT_EQ(ValuesOf<int32_t>({0, 5, 2, kInt32, kOpenvino}), (Ints{0, 2, 4}));
  EXPECT_EQ(ValuesOf<int32_t>({5, 0, -2, kInt32}), (Ints{5, 3, 1}));
  EXPECT_EQ(ValuesOf<int32_t>({5, 0, 2, kInt32}), Ints{});
  EXPECT_EQ(ValuesOf<int32_t>({-2e9, 2e9, 1e9, kInt32}),
            (Ints{-2'000'000'000, -1'000'000'000, 0, 1'000'000'000}));
  EXPECT_EQ(ValuesOf<uint64_t>({UINT64_MAX, UINT64_MAX - 3, -2, kUint64}),
            (std::vector<uint64_t>{UINT64_MAX, UINT64_MAX - 2}));
  EXPECT_EQ(ValuesOf<uint16_t>({1, 3, 1, kFloat16}), (std::vector<uint16_t>{0x3C00, 0x4000}));
  EXPECT_EQ(ValuesOf<uint16_t>({1, 3, 1, kBfloat16}), (std::vector<uint16_t>{0x3F80, 0x4000}));
}

TEST(Fill, IsTheSameForEveryThreadCountAndChunkSize) {
  const tbb::global_control allow(tbb::global_control::max_allowed_parallelism, 5);
  const Range range{0.1, 700.0, 0.1, kFloat32};
  std::vector<uint32_t> expected(CountOf(range));
  for (int64_t i = 0; i < std::ssize(expected); ++i) expected[i] = ModelElement(range, i);
  for (const int threads : {1, 2, 5}) {
    for (const int chunk : {1, 37, 4096, 10'000}) {
      tbb::task_arena(threads).execute(
          [&] { EXPECT_TRUE(ValuesOf<uint32_t>(range, chunk) == expected); });
    }
  }
}

}  // namespace
}  // namespace tensorslice::test
