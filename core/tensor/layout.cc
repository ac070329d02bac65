#include "tensorslice/layout.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {
namespace {

// A reader walks the characters as one more axis.
absl::Status CheckText(DataType type, size_t rank, int64_t length) {
  if (!IsText(type) || length < 1) {
    return Error(ErrorReason::kInvalidShape, "an element of %s cannot have %d characters",
                 NameOf(type), length);
  }
  if (length <= kMaxTextLength && rank < kMaxRank) return absl::OkStatus();
  return Error(ErrorReason::kLimitExceeded,
               "text may have %d characters in an element and %d axes, not %d and %d",
               kMaxTextLength, kMaxRank - 1, length, rank);
}

}  // namespace

std::string FormatShape(std::span<const int64_t> shape) {
  return absl::StrFormat("(%s%s)", absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "");
}

absl::StatusOr<TensorSpec> TensorSpec::Make(DataType type, Shape shape, int64_t text_length) {
  if (type >= DataType::kBytes || text_length != 1) [[unlikely]]
    TS_RETURN_IF_ERROR(CheckText(type, shape.size(), text_length));
  if (shape.size() > kMaxRank) {
    return Error(ErrorReason::kLimitExceeded, "rank %d is above the limit of %d", shape.size(),
                 kMaxRank);
  }
  int64_t bytes_without_empty_axes = ByteWidth(type) * text_length;
  int64_t element_count = 1;
  int axis = 0;
  for (const int64_t length : shape) {
    if (length < 0) {
      return Error(ErrorReason::kInvalidShape, "axis %d has the negative length %d", axis, length);
    }
    const auto bytes = CheckedMultiply(bytes_without_empty_axes, std::max<int64_t>(length, 1));
    if (!bytes) {
      return Error(ErrorReason::kInvalidShape, "the size of %s %s overflows 2^63 - 1 bytes",
                   NameOf(type), FormatShape(shape));
    }
    bytes_without_empty_axes = *bytes;
    element_count *= length;
    ++axis;
  }
  return TensorSpec(type, static_cast<int32_t>(text_length), std::move(shape), element_count);
}

absl::Status TensorSpec::CheckByteCount(int64_t bytes) const {
  if (bytes == byte_count()) return absl::OkStatus();
  return Error(ErrorReason::kSizeMismatch, "%s takes %d bytes, but %d were given", ToString(),
               byte_count(), bytes);
}

std::string TensorSpec::TypeName() const {
  if (!IsText(type_)) return std::string(NameOf(type_));
  return absl::StrFormat("%c%d", type_ == DataType::kBytes ? 'S' : 'U', text_length_);
}

std::string TensorSpec::ToString() const {
  return absl::StrFormat("%s %s", TypeName(), FormatShape(shape_));
}

PerAxis<int64_t> Layout::ByteStrides() const {
  PerAxis<int64_t> strides = spec.shape();
  int64_t stride = spec.element_bytes();
  const auto length_to_stride = [&stride](int64_t& axis) { stride *= std::exchange(axis, stride); };
  if (axis_order == AxisOrder::kRowMajor) {
    std::for_each(strides.rbegin(), strides.rend(), length_to_stride);
  } else {
    std::ranges::for_each(strides, length_to_stride);
  }
  return strides;
}

int Layout::SwapBytes() const {
  return byte_order == std::endian::little ? 1 : ByteWidth(PartOf(spec.type()));
}

}  // namespace tensorslice
