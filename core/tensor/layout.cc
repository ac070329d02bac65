#include "tensorslice/layout.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"

namespace tensorslice {

std::string FormatShape(std::span<const int64_t> shape) {
  return absl::StrFormat("(%s%s)", absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "");
}

absl::StatusOr<TensorSpec> TensorSpec::Make(DataType type, Shape shape) {
  if (shape.size() > kMaxRank) {
    return Error(ErrorReason::kLimitExceeded, "rank %d is above the limit of %d", shape.size(),
                 kMaxRank);
  }
  int64_t bytes_without_empty_axes = ByteWidth(type);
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
  return TensorSpec(type, std::move(shape), element_count);
}

absl::Status TensorSpec::CheckByteCount(int64_t bytes) const {
  if (bytes == byte_count()) return absl::OkStatus();
  return Error(ErrorReason::kSizeMismatch, "%s takes %d bytes, but %d were given", ToString(),
               byte_count(), bytes);
}

std::string TensorSpec::ToString() const {
  return absl::StrFormat("%s %s", NameOf(type_), FormatShape(shape_));
}

PerAxis<int64_t> Layout::ByteStrides() const {
  PerAxis<int64_t> strides = spec.shape();
  int64_t stride = ByteWidth(spec.type());
  const auto length_to_stride = [&stride](int64_t& axis) { stride *= std::exchange(axis, stride); };
  if (axis_order == AxisOrder::kRowMajor) {
    std::for_each(strides.rbegin(), strides.rend(), length_to_stride);
  } else {
    std::ranges::for_each(strides, length_to_stride);
  }
  return strides;
}

int Layout::SwapBytes() const {
  if (byte_order == std::endian::little) return 1;
  const TypeTraits& traits = TraitsOf(spec.type());
  return traits.kind == TypeKind::kComplex ? traits.bytes / 2 : traits.bytes;
}

}  // namespace tensorslice
