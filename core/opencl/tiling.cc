#include "tiling.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <span>

namespace tensorslice::opencl {
namespace {

// The pattern must stay in a first-level cache, and a small result must still make many tiles.
constexpr int64_t kMaxTileUnits = 4096;
constexpr int64_t kMaxTileBytes = 16384;

// Restates `copy` over single bytes, with any byte swap as an innermost axis of stride -1.
StridedCopy InBytes(const StridedCopy& copy) {
  StridedCopy bytes{.byte_offset = copy.byte_offset + copy.swap_bytes - 1};
  for (const CopyAxis& axis : copy.axes) bytes.AppendAxis(axis);
  bytes.AppendAxis({copy.element_bytes / copy.swap_bytes, copy.swap_bytes});
  bytes.AppendAxis({copy.swap_bytes, -1});
  return bytes;
}

// Restates `copy` over the widest unit that it moves whole. The result's `element_bytes` is that
// unit, and its strides and offset count units.
StridedCopy InUnits(const StridedCopy& copy) {
  StridedCopy bytes = InBytes(copy);
  if (bytes.axes.empty() || bytes.axes.back().list != nullptr ||
      bytes.axes.back().byte_stride != 1) {
    return bytes;
  }
  const int64_t run = bytes.axes.back().count;
  bytes.axes.pop_back();
  uint64_t multiples = kMaxUnitBytes | run | bytes.byte_offset;
  for (const CopyAxis& axis : bytes.axes) multiples |= axis.byte_stride;
  const int unit = 1 << std::countr_zero(multiples);

  StridedCopy units{.element_bytes = unit, .byte_offset = bytes.byte_offset / unit};
  for (const CopyAxis& axis : bytes.axes) {
    units.AppendAxis({axis.count, axis.byte_stride / unit, axis.list});
  }
  units.AppendAxis({run / unit, 1});
  return units;
}

// Repeats `pattern` once for each position of `axis`, shifted by that position's offset.
void Repeat(std::vector<int32_t>& pattern, const CopyAxis& axis) {
  const size_t size = pattern.size();
  pattern.resize(size * axis.count);
  for (int64_t i = axis.count - 1; i >= 0; --i) {
    const int64_t offset = axis.ByteOffset(i);
    for (size_t j = 0; j < size; ++j) pattern[i * size + j] = pattern[j] + offset;
  }
}

}  // namespace

Tiling::Tiling(const StridedCopy& copy) {
  StridedCopy units = InUnits(copy);
  unit_bytes = units.element_bytes;
  origin = units.byte_offset;
  planes = std::move(units.axes);

  // Axes join the row, from the inside out, for as long as they fit a tile and 32-bit offsets.
  const int64_t max_units = std::min(kMaxTileUnits, kMaxTileBytes / unit_bytes);
  int64_t reach_left = std::numeric_limits<int32_t>::max();
  while (!planes.empty()) {
    const CopyAxis axis = planes.back();
    planes.pop_back();
    const int64_t room = max_units / row_units;
    const int64_t stride = std::abs(axis.byte_stride);
    const int64_t last =
        axis.list != nullptr ? std::ranges::max(std::span(axis.list, axis.count)) : axis.count - 1;
    if (axis.count > room || last * stride > reach_left) {
      rows = axis;
      const int64_t tile_stride = axis.list != nullptr ? 0 : axis.byte_stride;
      tile_rows = std::min(axis.count, room);
      if (tile_stride != 0) tile_rows = std::min(tile_rows, reach_left / stride + 1);
      Repeat(pattern, {tile_rows, tile_stride});
      return;
    }
    Repeat(pattern, axis);
    row_units *= axis.count;
    reach_left -= last * stride;
  }
}

int64_t Tiling::TileCount() const {
  int64_t count = (rows.count + tile_rows - 1) / tile_rows;
  for (const CopyAxis& axis : planes) count *= axis.count;
  return count;
}

}  // namespace tensorslice::opencl
