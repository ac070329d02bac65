// A transfer, lowered to rows and columns of cells and to the kernel that suits them:
//
//   kernel     when                                         a row is
//   runs       the innermost axis is long and contiguous    that axis
//   reverse    it is long, and contiguous backwards         that axis
//   transpose  an outer axis is the source's finest         that axis
//   shuffle    a vector load reaches several pieces         cells made of the innermost axes
//   gather     otherwise                                    elements or short runs
//   repeat     the element is a constant                    the innermost axis
//
// All other axes only enumerate rows. Any block of rows and columns can be copied on its own. For a
// byte swap or a cast, a kernel stages a tile that stays in the cache, and that is converted on its
// way to the output. Runs are cast straight from the source.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "kernels.h"
#include "shuffle_pattern.h"
#include "tensorslice/transfer.h"

namespace tensorslice::cpu {

// A rectangle of a RowCopy's cells, which is the unit of work that a thread is given.
struct Block {
  ElementRange rows;
  ElementRange columns;
};

class RowCopy {
 public:
  // Chooses the kernel. The arguments must outlive this object, and `transfer` must not be empty.
  // If `streams` is true, the output is written past the caches where its pieces are long enough.
  RowCopy(const Transfer& transfer, const std::byte* source, std::byte* out, bool streams);

  Block whole() const { return {{0, row_count_}, {0, columns_.count}}; }

  // Returns the bytes of memory traffic that one cell causes: its output, and its share of the
  // source's cache lines.
  int64_t CellCost() const;

  // A block must start at a multiple of these units, and span at least one unless it spans the
  // whole dimension.
  int64_t row_unit() const { return row_unit_; }
  int64_t column_unit() const { return kernel_ == Kernel::kTranspose ? 128 : kCacheLineBytes; }

  // Copies one block. Several threads may run blocks at once if the blocks do not overlap.
  void Run(const Block& block) const;

 private:
  enum class Kernel : uint8_t { kRuns, kReverse, kTranspose, kShuffle, kGather, kRepeat };

  // `dense` are the innermost axes that leave no gap in the output. The Try functions choose their
  // kernel and return true if it can do this transfer and would beat gathering. `run_bytes` is the
  // size of the pieces that are contiguous in the source.
  void ChooseKernel(std::span<const CopyAxis> dense);
  bool TryTranspose(std::span<const CopyAxis> dense);
  bool TryShuffle(std::span<const CopyAxis> dense, int64_t run_bytes);

  // The last `cell_axes` make a cell, and the axis before them the columns, if `has_columns`.
  void Choose(Kernel kernel, size_t cell_axes, bool has_columns);
  void AddRowAxis(size_t axis);
  void ChooseStreaming();
  void ChooseTiles();

  void RunTiles(const Rows& batch) const;
  void RunKernel(const Rows& rows) const;
  void RunStaged(const Rows& rows) const;

  // Converts from the first of `types`, which are the last of the transfer's, to the second.
  void RunCast(std::span<const DataType> types, const Rows& rows) const;

  const Kernels& kernels_ = BestKernels();
  const Transfer& transfer_;
  const std::byte* const source_;
  std::byte* const out_;

  Kernel kernel_ = Kernel::kGather;
  PerAxis<CopyAxis> row_axes_;
  StridedCopy out_rows_;  // The axes that lead from row to row in the output.
  int64_t row_count_ = 1;
  int64_t row_unit_ = 1;
  int64_t plane_rows_ = INT64_MAX;  // No batch of rows crosses a multiple of this.
  CopyAxis columns_;
  int64_t out_column_stride_ = 0;
  int64_t cell_bytes_ = 0;
  std::optional<ShufflePattern> pattern_;

  // The kernel is run on tiles of about this size. A tile's last columns take the remainder.
  int64_t tile_rows_ = Rows::kMaxCount;
  int64_t tile_columns_ = INT64_MAX;
  bool stages_tiles_ = false;
  bool streams_;
};

}  // namespace tensorslice::cpu
