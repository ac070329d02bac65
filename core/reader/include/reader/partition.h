// Cuts a transfer by a grid, into pieces that each read one cell with that cell's strides.
//
// Loops that move along the same axes of the array form a *group*. Most groups are one loop;
// windows make one of a table and the loops within a window, and a reshape one of loops that run on
// from the end of a row into the next. Each group is cut on its own, into *runs* that stay within
// one cell along its axes. The runs that agree there form a *slab*. A slab from each group then
// makes a cell, and a run from each of those slabs a piece. So the memory is the sum of the groups'
// runs, where the pieces are their product.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "reader/grid.h"
#include "tensorslice/plan.h"

namespace tensorslice {

// Move-only; the const methods are thread-safe.
class Partition {
 public:
  // Appends partitions that together do `transfer`, which reads the elements of `grid` by their
  // numbers and writes to `out`.
  static absl::Status Append(const Grid& grid, const Transfer& transfer, std::span<std::byte> out,
                             ReserveBytes reserve, std::deque<Partition>& partitions);

  Partition(Partition&&) = default;

  // The transfer touches this many cells, which the calls below take by a position below that.
  int64_t cell_count() const { return cell_count_; }
  int64_t CellAt(int64_t position) const;

  // Visits the pieces as transfers from the cell's bytes, until `visit` fails.
  absl::Status ForEachPiece(int64_t position, Plan::TransferVisitor visit) const;

 private:
  class Cutter;

  struct Run {
    int64_t cell_part = 0;
    int64_t byte_offset = 0;  // Of its first element within the cell, along the group's axes.
    size_t first_range = 0;   // From here on, ranges_ has one for each loop of the group.
  };

  struct Group {
    PerAxis<size_t> loops;
    size_t first_slab = 0;
    int64_t slab_count = 0;
  };

  Partition(Transfer transfer, std::span<std::byte> out) : local_(std::move(transfer)), out_(out) {}

  // Returns the slab of each group that the cell at `position` has.
  PerAxis<std::span<const Run>> SlabsOf(int64_t position) const;

  Transfer local_;  // Has a cell's strides, and the offset along the axes that no loop moves on.
  std::span<std::byte> out_;
  std::vector<IndexList> lists_;  // The lists of local_ point into these.
  int64_t fixed_cell_part_ = 0;   // Of the axes that no loop moves on.
  int64_t cell_count_ = 1;
  PerAxis<Group> groups_;
  std::vector<Run> runs_;
  std::vector<ElementRange> ranges_;
  std::vector<size_t> slab_starts_;  // The first run of each slab, and then the end of the last.
};

}  // namespace tensorslice
