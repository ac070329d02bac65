// Reversals, small steps, pixels and short lists are all one thing: a permutation of bytes that
// repeats from cell to cell. It is worked out once, as tables for a vector byte look-up.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "tensorslice/strided_copy.h"

namespace tensorslice::cpu {

inline constexpr int kShuffleBytes = 16;
inline constexpr int kMaxShuffleLoads = 8;

// Makes one vector of output by loading windows of the source, looking bytes up in each, and
// joining the results with `or`. No window reaches past the first or last byte that a row needs.
struct ShuffleTables {
  static constexpr uint8_t kZero = 0x80;

  int loads = 0;
  std::array<int64_t, kMaxShuffleLoads> windows;  // Offsets from the cell that the tables are for.
  std::array<std::array<uint8_t, kShuffleBytes>, kMaxShuffleLoads> lookups;
};

struct ShufflePattern {
  // A cell is `cell_axes` over elements, at most kShuffleBytes in all. `columns` is no list, and
  // makes a row longer than that. No value if a vector would need too many loads.
  static std::optional<ShufflePattern> Make(const CopyAxis& columns,
                                            std::span<const CopyAxis> cell_axes, int element_bytes);

  int64_t cells_per_vector;
  ShuffleTables body;  // The whole cells that fit a vector, for the first of them.
  ShuffleTables tail;  // The last kShuffleBytes of a row, for its last cell.
};

}  // namespace tensorslice::cpu
