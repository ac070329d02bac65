// How a summary's input is cut.
//
// A *block* is a box of the input that is read at once, and made of whole cells of the source.
// Along each axis a block has either whole windows, or a part of one. The results that a block adds
// to are a *tile*, and the blocks of a tile are taken in row-major order. Some consecutive ones
// are a *run*, which one thread adds up. The runs' totals are then combined in order.
//
// So a result's bits depend only on how its own window is cut into blocks and runs. That cut is a
// function of the summary and the cells. The size of a tile is free, and may follow the memory or
// the results that are wanted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "tensorslice/strided_copy.h"
#include "tensorslice/summary.h"

namespace tensorslice {

// What a summary should know of its source.
struct SourceCells {
  // If the source has cells, its addresses number the elements of `shape` in row-major order.
  Shape shape;
  Shape longest_sides;
  std::function<ElementRange(size_t axis, int64_t coordinate)> around;  // Returns a cell's extent.

  bool has_costly_reads = false;  // Whether reads should be few, and long.
};

// How a block's elements are put in the lanes of vectors. A *strand* is a share of a window that
// has a total of its own for a while.
enum class Lanes : uint8_t {
  kResults,      // Each lane belongs to another result.
  kRows,         // All lanes belong to one result, and take a *row* of its window.
  kShortRows,    // Each element of a row starts a strand, so several rows share a vector.
  kInterleaved,  // A few results lie side by side, and each has many strands.
};

// Immutable. `summary` must outlive it.
class SummaryBlocks {
 public:
  static constexpr int kRunsOfAWorker = 2;  // A worker has the memory for the totals of so many.

  // Results that are picked unevenly are first computed in boxes of up to this size.
  static constexpr int64_t kMaxHullBytes = 8 << 20;

  // Tiles shrink, as far as they can, until one worker takes at most `max_worker_bytes`.
  explicit SummaryBlocks(const Summary& summary, SourceCells cells = {},
                         int64_t max_worker_bytes = INT64_MAX);

  const Summary& summary() const { return summary_; }

  // Returns whether a block has only a part of a window along the axis.
  bool CutsWindows(size_t axis) const { return sides_[axis] < summary_.window[axis]; }

  // Returns the end of the block that starts at `begin`, along an axis where it cuts windows.
  int64_t BlockEnd(size_t axis, int64_t begin, int64_t window_end) const;

  // Returns how many of the results `first`, `first + step` and so on a tile has, at most `count`.
  int64_t TileLength(size_t axis, int64_t first, int64_t step, int64_t count) const;

  int64_t blocks_of_a_run() const { return blocks_of_a_run_; }
  int64_t most_block_elements() const;
  int64_t most_tile_results() const;
  int64_t worker_bytes() const;

  Lanes lanes() const { return lanes_; }

  // A row of a window spans the axes from this one on. Without rows, it is the rank.
  size_t first_inner_axis() const { return first_inner_axis_; }

  // Estimates the work of reading what `count` results need, which span `extent` along the axis.
  double ReadCostAlong(size_t axis, int64_t count, int64_t extent) const;

  // Returns places, at least `spacing` elements apart, where `results`, a view of the summary, goes
  // on to other cells.
  std::vector<int64_t> SeamsOf(const View& results, int64_t spacing) const;

 private:
  // How an axis of the input runs through the source's cells.
  struct Track {
    int64_t cell_side = 1;  // In positions of the input.
    size_t source_axis = 0;
    int64_t first = 0;  // Position p has the coordinate first + p * step.
    int64_t step = 0;   // 0 if that is not known.
  };

  void FollowAxes();
  void ChooseSides();
  void ChooseLanes();
  int64_t ResultsAlong(size_t axis) const;

  // Returns the first position of the input that is in the same cell as `position`.
  int64_t CellStart(size_t axis, int64_t position) const;

  const Summary& summary_;
  const SourceCells cells_;
  PerAxis<Track> tracks_;
  Shape sides_;  // Of a block, in positions of the input.
  int64_t blocks_of_a_run_ = 1;
  Lanes lanes_ = Lanes::kResults;
  size_t first_inner_axis_ = 0;
};

}  // namespace tensorslice
