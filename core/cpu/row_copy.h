// A copy, lowered to rows and columns of cells and to the kernel that suits them:
//
//   kernel     when                                         a row is
//   runs       the innermost axis is long and contiguous    that axis
//   shuffle    a vector load reaches several pieces         cells made of the innermost axes
//   transpose  the outermost axis is the source's finest    that axis
//   gather     otherwise                                    elements or short runs
//
// All other axes only enumerate rows. Any block of rows and columns can be copied on its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "kernels.h"
#include "shuffle_pattern.h"
#include "tensorslice/strided_copy.h"

namespace tensorslice::cpu {

// A rectangle of a RowCopy's cells, which is the unit of work that a thread is given.
struct Block {
  ElementRange rows;
  ElementRange columns;
};

class RowCopy {
 public:
  // Chooses the kernel. The arguments must outlive this object, and `copy` must not be empty.
  RowCopy(const StridedCopy& copy, const std::byte* source, std::span<std::byte> out);

  Block whole() const { return {{0, row_count_}, {0, columns_.count}}; }

  // Returns the bytes of memory traffic that one cell causes: its output, and its share of the
  // source's cache lines.
  int64_t CellCost() const;

  // A block must start at a multiple of these units, and span at least one unless it spans the
  // whole dimension.
  int64_t row_unit() const { return kernel_ == Kernel::kTranspose ? Rows::kMaxCount : 1; }
  int64_t column_unit() const { return kernel_ == Kernel::kTranspose ? 128 : kCacheLineBytes; }

  // Copies one block. Several threads may run blocks at once if the blocks do not overlap.
  void Run(const Block& block) const;

 private:
  enum class Kernel : uint8_t { kRuns, kShuffle, kTranspose, kGather };

  // Chooses the shuffle kernel and returns true if it can do this copy and would beat gathering.
  // `run_bytes` is the size of the pieces that are contiguous in the source.
  bool TryShuffle(std::span<const CopyAxis> axes, int element_bytes, int64_t run_bytes);
  void Choose(Kernel kernel, std::span<const CopyAxis> row_axes, const CopyAxis& columns,
              int64_t cell_bytes);
  void RunKernel(const Rows& rows) const;

  const Kernels& kernels_ = BestKernels();
  const std::byte* source_;
  std::span<std::byte> out_;

  Kernel kernel_ = Kernel::kGather;
  std::span<const CopyAxis> row_axes_;
  int64_t row_count_ = 1;
  CopyAxis columns_;
  int64_t cell_bytes_ = 0;
  std::optional<ShufflePattern> pattern_;
};

}  // namespace tensorslice::cpu
