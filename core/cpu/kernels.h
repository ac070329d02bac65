// The SIMD kernels, behind a header that is free of Highway's macros. None reads a byte before the
// first or after the last that a row needs, and none writes outside its rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "rows.h"
#include "shuffle_pattern.h"
#include "tensorslice/decoding.h"
#include "tensorslice/range.h"

namespace tensorslice::cpu {

// The kernels of one instruction set. They keep no state, so any thread may call them.
struct Kernels {
  const char* instruction_set;

  // Copies rows that are contiguous in the source and at least a cache line long.
  void (*copy_runs)(const Rows& rows);

  // Call this after streaming, before another thread may read the output.
  void (*finish_streaming)();

  // Copies rows of at least kShuffleBytes by permuting bytes as `pattern` says. This pointer is
  // null if the instruction set has no vectors.
  void (*shuffle)(const Rows& rows, const ShufflePattern& pattern);

  // Copies rows that are contiguous backwards, and at least a cache line long. This pointer is null
  // if the instruction set has no vectors.
  void (*reverse)(const Rows& rows);

  // Copies rows as copy_runs does, and reverses each group of `group_bytes`. This pointer is null
  // if the instruction set has no vectors.
  void (*swap_runs)(const Rows& rows, int group_bytes);

  // Casts rows that are contiguous in the source. A cell is one element.
  void (*cast_runs)(DataType from, DataType to, const Rows& rows);

  // Decodes such rows.
  void (*decode_runs)(const Decoding& decoding, const Rows& rows);

  // Writes each row as a column of the output, in which the rows are neighbours. A cell is one
  // element.
  void (*transpose)(const Rows& rows);

  // Reverses each group of `group_bytes` in place.
  void (*swap_bytes)(std::span<std::byte> bytes, int group_bytes);

  // Fills `out` with the elements of `progression` from position `first` on. `streams` is as in
  // Rows.
  void (*fill)(const Progression& progression, int64_t first, std::span<std::byte> out,
               bool streams);
};

// Returns the kernels for the best instruction set that the CPU has. They last as long as the
// process.
const Kernels& BestKernels();

}  // namespace tensorslice::cpu
