// Descriptions of tensors, apart from their bytes.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "tensorslice/data_type.h"

namespace tensorslice {

static_assert(std::endian::native == std::endian::little, "tensorslice needs a little-endian host");

inline constexpr int kMaxRank = 32;  // Text has one axis fewer.
inline constexpr int64_t kMaxTextLength = int64_t{1} << 28U;

// One value for each axis, outermost first. Common ranks need no allocation.
template <typename T>
using PerAxis = absl::InlinedVector<T, 6>;

using Shape = PerAxis<int64_t>;

// Returns `shape` as Python prints a tuple: "()", "(3,)", "(2, 3)".
std::string FormatShape(std::span<const int64_t> shape);

// A type and a shape that are known to be valid, so that no size or offset within the tensor
// overflows int64_t.
class TensorSpec {
 public:
  // Fails on a negative length, a rank above kMaxRank, or a byte count that overflows. As in
  // NumPy, an empty axis does not excuse the others from that last check. Only text may have a
  // `text_length` other than 1.
  static absl::StatusOr<TensorSpec> Make(DataType type, Shape shape, int64_t text_length = 1);

  absl::StatusOr<TensorSpec> WithShape(Shape shape) const {
    return Make(type_, std::move(shape), text_length_);
  }

  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t element_count() const { return element_count_; }
  int64_t byte_count() const { return element_count_ * element_bytes(); }

  int64_t text_length() const { return text_length_; }  // In characters. A number counts as 1.
  int64_t element_bytes() const { return text_length() * ByteWidth(type_); }

  // A *scalar* is a number, or one character of a text.
  int64_t scalar_count() const { return element_count_ * text_length_; }

  // Returns the type as NumPy takes it, such as "float32" or "U5".
  std::string TypeName() const;

  // Returns kSizeMismatch unless `bytes` equals byte_count().
  absl::Status CheckByteCount(int64_t bytes) const;

  // Returns text such as "float32 (2, 3)".
  std::string ToString() const;

  bool operator==(const TensorSpec&) const = default;

 private:
  TensorSpec(DataType type, int32_t text_length, Shape&& shape, int64_t element_count)
      : type_(type),
        text_length_(text_length),
        shape_(std::move(shape)),
        element_count_(element_count) {}

  DataType type_;
  int32_t text_length_;
  Shape shape_;
  int64_t element_count_;
};

enum class AxisOrder : uint8_t { kRowMajor, kColumnMajor };

// How a tensor's elements lie in its bytes. Results are always row-major and little-endian.
struct Layout {
  TensorSpec spec;
  AxisOrder axis_order = AxisOrder::kRowMajor;
  std::endian byte_order = std::endian::little;

  // Returns the distance in bytes between neighbours along each axis.
  PerAxis<int64_t> ByteStrides() const;

  // Returns the size of the groups of bytes to reverse to get little-endian elements. That is 1 if
  // there is nothing to do, and half an element for a complex type.
  int SwapBytes() const;
};

}  // namespace tensorslice
