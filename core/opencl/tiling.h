// How a strided copy is laid out for a device.
//
// The copy is restated in units: the widest aligned words, up to 16 bytes, that it moves whole.
// Reversing bytes is then just one more axis, with a stride of -1. The axes fall into three groups:
//
//   planes (outermost)  |  rows (one axis)  |  the axes within a row (innermost)
//
// A tile is a few thousand consecutive units of the output: up to `tile_rows` rows of one plane.
// Every tile reads the same pattern of offsets from its own origin. So the kernel divides once for
// a tile rather than once for a unit, and has one inner loop for every rank, step and short list.
#pragma once

#include <cstdint>
#include <vector>

#include "tensorslice/strided_copy.h"

namespace tensorslice::opencl {

inline constexpr int kMaxUnitBytes = 16;

// All strides and offsets here count units, even in fields that are named `byte_stride`.
struct Tiling {
  // `copy` must not be empty, and its source and output must start at multiples of kMaxUnitBytes.
  explicit Tiling(const StridedCopy& copy);

  int64_t TileCount() const;

  int unit_bytes;
  int64_t origin;
  PerAxis<CopyAxis> planes;  // Outermost first.
  CopyAxis rows;
  int64_t row_units = 1;
  int64_t tile_rows = 1;

  // Where each unit of a tile lies. If `rows` is a list, the offset of the unit's row is left out.
  std::vector<int32_t> pattern = {0};
};

}  // namespace tensorslice::opencl
