#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "tensorslice/strided_copy.h"

namespace tensorslice::cpu {

// Yields the source offsets of nested loops in order, like an odometer.
class RowCursor {
 public:
  // `axes` must outlive the cursor. With none, there is one row, at offset 0.
  RowCursor(std::span<const CopyAxis> axes, int64_t first_row);

  // Fills `offsets` with those of the next rows. At least that many rows must be left.
  void Next(std::span<int64_t> offsets);

 private:
  void AdvanceOuterAxes();

  std::span<const CopyAxis> outer_axes_;
  CopyAxis inner_axis_;
  std::array<int64_t, kMaxRank> outer_positions_;
  int64_t outer_offset_ = 0;
  int64_t inner_position_ = 0;
};

}  // namespace tensorslice::cpu
