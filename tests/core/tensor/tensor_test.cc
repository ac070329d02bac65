#include "tensorslice/tensor.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "support/status.h"

namespace tensorslice::test {
namespace {

using enum DataType;
using enum ErrorReason;

constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

TEST(DataTypes, AreFoundByName) {
  for (const TypeTraits& type : kDataTypes) EXPECT_EQ(Must(ParseDataType(type.name)), type.type);
  EXPECT_TRUE(Fails(ParseDataType("float"), kUnsupportedType, "'float'; the types are bool, int8"));
}

TEST(RoundToType, AgreesWithTheProcessorForFloat32) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 20'000; ++i) {
    // Few bits make ties common. The exponents reach the subnormals.
    const auto bits = static_cast<double>(static_cast<int64_t>(random()) >> 37U);
    const double value = std::ldexp(bits, static_cast<int>(random() % 280) - 180);
    ASSERT_EQ(RoundToType(value, kFloat32), static_cast<float>(value)) << value;
  }
}

TEST(RoundToType, BreaksTiesToEvenAndOverflowsToInfinity) {
  EXPECT_EQ(RoundToType(2049, kFloat16), 2048);
  EXPECT_EQ(RoundToType(2051, kFloat16), 2052);
  EXPECT_EQ(RoundToType(257, kBfloat16), 256);
  EXPECT_EQ(RoundToType(257 + 0x1p-40, kBfloat16), 258);  // Not by way of float32.
  EXPECT_EQ(RoundToType(65519.9, kFloat16), 65504);
  EXPECT_EQ(RoundToType(-65520, kFloat16), -kInfinity);
  EXPECT_EQ(RoundToType(0x1.01p-25, kFloat16), 0x1p-24);
  EXPECT_EQ(RoundToType(0x1p-25, kFloat16), 0);
  EXPECT_TRUE(std::signbit(RoundToType(-0x1p-25, kFloat16)));
}

TEST(TensorSpec, CountsElementsAndBytes) {
  EXPECT_EQ(Must(TensorSpec::Make(kComplex128, {})).byte_count(), 16);
  EXPECT_EQ(Must(TensorSpec::Make(kInt16, {3, 0, 5})).element_count(), 0);
  EXPECT_EQ(Must(TensorSpec::Make(kFloat32, {1 << 20, 1 << 20})).byte_count(), int64_t{1} << 42U);
  EXPECT_EQ(Must(TensorSpec::Make(kUint8, {kMax})).byte_count(), kMax);
  EXPECT_EQ(Must(TensorSpec::Make(kBool, Shape(kMaxRank, 2))).element_count(), int64_t{1} << 32U);
}

TEST(TensorSpec, RefusesImpossibleShapes) {
  EXPECT_TRUE(Fails(TensorSpec::Make(kInt8, {2, -1}), kInvalidShape, "axis 1"));
  EXPECT_TRUE(Fails(TensorSpec::Make(kInt8, Shape(33, 1)), kLimitExceeded, "rank 33"));
  EXPECT_TRUE(Fails(TensorSpec::Make(kInt16, {kMax / 2 + 1}), kInvalidShape, "overflows"));
  EXPECT_TRUE(Fails(TensorSpec::Make(kInt8, Shape(4, 1 << 16)), kInvalidShape, "overflows"));
  EXPECT_TRUE(Fails(TensorSpec::Make(kInt8, {0, kMax, 2}), kInvalidShape, "overflows"));
}

TEST(TensorSpec, PrintsItsShapeAsATuple) {
  EXPECT_EQ(Must(TensorSpec::Make(kBool, {})).ToString(), "bool ()");
  EXPECT_EQ(Must(TensorSpec::Make(kInt8, {3})).ToString(), "int8 (3,)");
  EXPECT_EQ(Must(TensorSpec::Make(kBfloat16, {2, 0})).ToString(), "bfloat16 (2, 0)");
}

TEST(Layout, GivesStridesForEitherOrder) {
  const TensorSpec spec = Must(TensorSpec::Make(kInt32, {2, 3, 5}));
  EXPECT_EQ(Layout{spec}.ByteStrides(), (Shape{60, 20, 4}));
  EXPECT_EQ((Layout{spec, AxisOrder::kColumnMajor}.ByteStrides()), (Shape{4, 8, 24}));
}

TEST(TensorView, NeedsExactlyItsBytes) {
  const std::vector<std::byte> bytes(24);
  EXPECT_TRUE(IsOk(TensorView::Make(kInt32, {2, 3}, bytes)));
  EXPECT_TRUE(Fails(TensorView::Make(kInt32, {5}, bytes), kSizeMismatch, "20 bytes, but 24"));
  EXPECT_TRUE(Fails(TensorView::Make(kInt32, {7}, bytes), kSizeMismatch, "28 bytes, but 24"));
}

TEST(TensorView, ReadsEveryPartOfAColumnMajorBigEndianTensor) {
  std::vector<uint16_t> stored;
  for (int k = 0; k < 4; ++k) {
    for (int j = 0; j < 3; ++j) {
      for (int i = 0; i < 2; ++i) stored.push_back((i * 12 + j * 4 + k) << 8U);
    }
  }
  const Layout layout{Must(TensorSpec::Make(kUint16, {2, 3, 4})), AxisOrder::kColumnMajor,
                      std::endian::big};
  const TensorView view = Must(TensorView::Make(layout, std::as_bytes(std::span(stored))));
  for (int first = 0; first <= 24; ++first) {
    for (int count = 0; first + count <= 24; ++count) {
      std::vector<uint16_t> expected(count);
      std::iota(expected.begin(), expected.end(), first);
      std::vector<uint16_t> read(count);
      view.ReadDense(first * 2, std::as_writable_bytes(std::span(read)));
      ASSERT_EQ(read, expected);
    }
  }
}

TEST(TensorView, SwapsEachHalfOfAComplexNumber) {
  const std::string stored = "abcdefgh";
  const Layout layout{Must(TensorSpec::Make(kComplex64, {})), AxisOrder::kColumnMajor,
                      std::endian::big};
  std::string read(8, '?');
  Must(TensorView::Make(layout, std::as_bytes(std::span(stored))))
      .ReadDense(0, std::as_writable_bytes(std::span(read)));
  EXPECT_EQ(read, "dcbahgfe");
}

TEST(Tensor, OwnsAlignedBytes) {
  for (const int64_t length : {0, 3, 1 << 20}) {
    Tensor tensor = Must(Tensor::Allocate(Must(TensorSpec::Make(kFloat64, {length}))));
    EXPECT_EQ(std::ssize(tensor.values<double>()), length);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.bytes().data()) % 64, 0);
    EXPECT_EQ(tensor.view().bytes().data(), tensor.bytes().data());
  }
}

}  // namespace
}  // namespace tensorslice::test
