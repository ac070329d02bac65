#include "tensorslice/footprint.h"

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <span>

namespace tensorslice {
namespace {

// Returns the lowest and the highest offset along `axis`.
std::ranges::minmax_result<int64_t> ExtentOf(const CopyAxis& axis) {
  std::ranges::minmax_result<int64_t> positions{0, axis.count - 1};
  if (axis.list != nullptr) positions = std::ranges::minmax(std::span(axis.list, axis.count));
  return std::ranges::minmax({positions.min * axis.byte_stride, positions.max * axis.byte_stride});
}

}  // namespace

int64_t PitchOf(const CopyAxis& axis) {
  if (axis.list == nullptr || axis.count < 2) return std::abs(axis.byte_stride);
  const auto [lowest, highest] = ExtentOf(axis);
  return std::max(std::abs(axis.byte_stride), (highest - lowest) / (axis.count - 1));
}

Footprint::Footprint(const StridedCopy& copy, int64_t max_gap_bytes)
    : first_offset_(copy.byte_offset), span_bytes_(copy.element_bytes), packed_copy_(copy) {
  PerAxis<std::pair<int64_t, CopyAxis*>> by_pitch;
  for (CopyAxis& axis : packed_copy_.axes) by_pitch.emplace_back(PitchOf(axis), &axis);
  std::ranges::sort(by_pitch);

  // A span grows over the finest axes for as long as the gaps stay small.
  packed_copy_.byte_offset = 0;
  for (CopyAxis* axis : by_pitch | std::views::values) {
    if (span_axes_.empty()) {
      const auto [lowest, highest] = ExtentOf(*axis);
      const int64_t pitch = (highest - lowest) / std::max<int64_t>(axis->count - 1, 1);
      if (pitch - span_bytes_ <= max_gap_bytes) {
        first_offset_ += lowest;
        packed_copy_.byte_offset -= lowest;
        span_bytes_ += highest - lowest;
        continue;
      }
    }
    span_axes_.push_back(*axis);
    *axis = {axis->count, span_count_ * span_bytes_};
    span_count_ *= axis->count;
  }
}

int64_t Footprint::SpanOffset(int64_t i) const {
  int64_t offset = first_offset_;
  for (const CopyAxis& axis : span_axes_) {
    offset += axis.ByteOffset(i % axis.count);
    i /= axis.count;
  }
  return offset;
}

}  // namespace tensorslice
