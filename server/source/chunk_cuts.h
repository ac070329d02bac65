// Cuts a transfer from a chunked array into pieces that each read one chunk.
//
// Loops that move along the same axes of the array form a *group*. Most groups are one loop, and
// windows make one of a table and the loops within a window. Each group is cut on its own, into
// *runs* that stay within one chunk along its axes. The runs that agree there form a *cell*. A cell
// from each group then makes a chunk, and a run from each of those cells a piece. So the memory is
// the sum of the groups' runs, where the pieces are their product.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "chunk_grid.h"
#include "tensorslice/transfer.h"
#include "tensorslice/view.h"

namespace tensorslice::server {

// It is move-only, and its const methods are thread-safe.
class ChunkCuts {
 public:
  // `transfer` reads the addresses of `grid`, which must outlive the result, and writes to `out`.
  static absl::StatusOr<ChunkCuts> Make(const ChunkGrid& grid, const Transfer& transfer,
                                        std::span<std::byte> out, ReserveBytes reserve);

  ChunkCuts(ChunkCuts&&) = default;

  // The transfer touches this many chunks, which the calls below take by a position below that.
  int64_t chunk_count() const { return chunk_count_; }
  int64_t NumberOf(int64_t position) const;

  // Visits the pieces as transfers from the decoded chunk, until `visit` fails.
  using PieceVisitor =
      absl::FunctionRef<absl::Status(const Transfer& piece, std::span<std::byte> out)>;
  absl::Status ForEachPiece(int64_t position, PieceVisitor visit) const;

 private:
  class Cutter;

  struct Run {
    int64_t number_part = 0;
    size_t first_range = 0;  // From here on, ranges_ has one for each loop of the group.
  };

  struct Group {
    PerAxis<size_t> loops;
    size_t first_cell = 0;
    int64_t cell_count = 0;
  };

  ChunkCuts(const ChunkGrid& grid, Transfer transfer, std::span<std::byte> out)
      : grid_(&grid), local_(std::move(transfer)), out_(out) {}

  // Returns the cell of each group that the chunk at `position` has.
  PerAxis<std::span<const Run>> CellsOf(int64_t position) const;

  const ChunkGrid* grid_;
  Transfer local_;  // It has the strides of a chunk, as if the first chunk went on for ever.
  std::span<std::byte> out_;
  std::vector<IndexList> lists_;   // The transfer's lists point into these.
  int64_t fixed_number_part_ = 0;  // This is of the axes along which no loop moves.
  int64_t chunk_count_ = 1;
  PerAxis<Group> groups_;
  std::vector<Run> runs_;
  std::vector<ElementRange> ranges_;
  std::vector<size_t> cell_starts_;  // It has the first run of each cell, and then their end.
};

}  // namespace tensorslice::server
