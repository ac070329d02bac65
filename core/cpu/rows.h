#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorslice/strided_copy.h"

namespace tensorslice::cpu {

inline constexpr int64_t kCacheLineBytes = 64;

// What a copy kernel is given: a batch of equal rows, each a line of cells. A row is known by its
// offset alone, so kernels know nothing of ranks, and can prefetch across any axis or list.
struct Rows {
  static constexpr int64_t kMaxCount = 512;
  static constexpr int64_t kLookahead = 32;

  const std::byte* source;
  // The offsets of `count` rows from `source`, followed by kLookahead more that are only
  // prefetched.
  const int64_t* offsets;
  int64_t count;
  CopyAxis columns;  // The axis that leads from cell to cell in the source.
  int64_t cell_bytes;

  std::byte* out;
  const int64_t* out_offsets;     // Each row starts this far from `out`.
  int64_t out_column_stride = 0;  // Only a transposition's cells are not back to back.

  // Whether whole cache lines should be written past the caches, which saves reading them first.
  bool streams = false;

  const std::byte* From(int64_t row) const { return source + offsets[row]; }
  std::byte* To(int64_t row) const { return out + out_offsets[row]; }
  int64_t RowBytes() const { return columns.count * cell_bytes; }
};

}  // namespace tensorslice::cpu
