#include "output/excerpt.h"

#include <algorithm>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {

absl::StatusOr<Excerpt> Excerpt::Make(const TensorSpec& whole) {
  constexpr int64_t kMaxUnabridgedElements = 1000;
  Shape shape = whole.shape();
  if (whole.element_count() > kMaxUnabridgedElements) {
    for (int64_t& length : shape) length = std::min(length, 2 * kEdgeLength);
  }
  TS_ASSIGN_OR_RETURN(TensorSpec shown, TensorSpec::Make(whole.type(), std::move(shape)));
  if (shown.element_count() > kMaxElements) {
    return Error(ErrorReason::kLimitExceeded,
                 "printing %s would show %d elements, above the limit of %d; save it with -o",
                 whole.ToString(), shown.element_count(), kMaxElements);
  }
  return Excerpt(whole, std::move(shown));
}

Excerpt::Excerpt(TensorSpec whole, TensorSpec shown)
    : whole_(std::move(whole)), shown_(std::move(shown)) {
  bytes_.reserve(shown_.byte_count());
}

void Excerpt::Feed(std::span<const std::byte> bytes) {
  const int width = ByteWidth(whole_.type());
  while (std::ssize(bytes_) < shown_.byte_count()) {
    const int64_t at = ByteOffsetOf(std::ssize(bytes_) / width) - fed_bytes_;
    if (at >= std::ssize(bytes)) break;
    const auto element = bytes.subspan(at, width);
    bytes_.insert(bytes_.end(), element.begin(), element.end());
  }
  fed_bytes_ += std::ssize(bytes);
}

std::optional<IndexStep> Excerpt::Corners() const {
  if (shown_ == whole_) return std::nullopt;
  IndexStep step{.mode = IndexMode::kOuter};
  for (int axis = 0; axis < whole_.rank(); ++axis) {
    step.terms.emplace_back(Slice());
    if (!HasGap(axis)) continue;
    IndexArray& edges = step.terms.back().emplace<IndexArray>();
    edges.shape.push_back(2 * kEdgeLength);
    for (int64_t i = 0; i < 2 * kEdgeLength; ++i)
      edges.positions.push_back(i < kEdgeLength ? i : i - 2 * kEdgeLength);
  }
  return step;
}

int64_t Excerpt::ByteOffsetOf(int64_t shown_element) const {
  int64_t offset = 0;
  int64_t stride = ByteWidth(whole_.type());
  for (int axis = whole_.rank() - 1; axis >= 0; --axis) {
    const int64_t length = whole_.shape()[axis];
    const int64_t shown_length = shown_.shape()[axis];
    const int64_t position = shown_element % shown_length;
    offset += stride * (position < kEdgeLength ? position : position + (length - shown_length));
    shown_element /= shown_length;
    stride *= length;
  }
  return offset;
}

}  // namespace tensorslice::cli
