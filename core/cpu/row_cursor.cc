#include "row_cursor.h"

#include <algorithm>
#include <utility>

namespace tensorslice::cpu {

RowCursor::RowCursor(std::span<const CopyAxis> axes, int64_t first_row) {
  if (axes.empty()) return;
  outer_axes_ = axes.first(axes.size() - 1);
  inner_axis_ = axes.back();

  // Small copies start at row 0, and are quick enough that skipping the divisions matters.
  const auto take_digit = [&](int64_t base) {
    return first_row == 0 ? 0 : std::exchange(first_row, first_row / base) % base;
  };
  inner_position_ = take_digit(inner_axis_.count);
  for (size_t i = outer_axes_.size(); i-- > 0;) {
    outer_positions_[i] = take_digit(outer_axes_[i].count);
    outer_offset_ += outer_axes_[i].ByteOffset(outer_positions_[i]);
  }
}

void RowCursor::Next(std::span<int64_t> offsets) {
  const CopyAxis inner = inner_axis_;
  while (!offsets.empty()) {
    if (inner_position_ == inner.count) AdvanceOuterAxes();
    const int64_t base = outer_offset_;
    const int64_t first = inner_position_;
    const int64_t count = std::min<int64_t>(inner.count - first, std::ssize(offsets));
    if (inner.list != nullptr) {
      for (int64_t i = 0; i < count; ++i) {
        offsets[i] = base + inner.list[first + i] * inner.byte_stride;
      }
    } else {
      for (int64_t i = 0; i < count; ++i) offsets[i] = base + (first + i) * inner.byte_stride;
    }
    inner_position_ += count;
    offsets = offsets.subspan(count);
  }
}

void RowCursor::AdvanceOuterAxes() {
  inner_position_ = 0;
  for (size_t i = outer_axes_.size(); i-- > 0;) {
    const CopyAxis& axis = outer_axes_[i];
    int64_t& position = outer_positions_[i];
    outer_offset_ -= axis.ByteOffset(position);
    position = position + 1 == axis.count ? 0 : position + 1;
    outer_offset_ += axis.ByteOffset(position);
    if (position != 0) return;
  }
}

}  // namespace tensorslice::cpu
