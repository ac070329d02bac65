// Reversals, small steps, pixels and short lists are all one thing: a permutation of bytes that
// repeats from cell to cell. The permutation is worked out once, as tables for a vector byte
// look-up.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "tensorslice/strided_copy.h"

namespace tensorslice::cpu {

inline constexpr int kShuffleBytes = 16;
inline constexpr int kMaxShuffleLoads = 8;

// The tables that make one vector of output: the kernel loads windows of the source, looks bytes up
// in each, and joins the results with `or`. No window reaches past the first or last byte that a
// row needs.
struct ShuffleTables {
  static constexpr uint8_t kZero = 0x80;  // A look-up entry that yields a zero byte.

  int loads = 0;
  std::array<int64_t, kMaxShuffleLoads> windows;  // Offsets from the cell that the tables are for.
  std::array<std::array<uint8_t, kShuffleBytes>, kMaxShuffleLoads> lookups;
};

struct ShufflePattern {
  // Returns the pattern for cells whose elements `cell_axes` enumerate, or no value if the bytes of
  // a vector cannot be reached with kMaxShuffleLoads loads. A cell must take at most kShuffleBytes.
  // `columns` must not be a list, and must make a row longer than kShuffleBytes.
  static std::optional<ShufflePattern> Make(const CopyAxis& columns,
                                            std::span<const CopyAxis> cell_axes, int element_bytes);

  int64_t cells_per_vector;
  // These tables make as many whole cells as fit a vector. Their windows are relative to the first
  // of those cells.
  ShuffleTables body;
  // These tables make the last kShuffleBytes of a row. Their windows are relative to its last cell.
  ShuffleTables tail;
};

}  // namespace tensorslice::cpu
