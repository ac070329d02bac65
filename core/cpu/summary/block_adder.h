#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "summary/totals.h"
#include "tensorslice/internal/summary_input.h"
#include "tensorslice/tensor.h"

namespace tensorslice::cpu {

// What a block has along one axis of the input: `elements` neighbours from `first` on, for each of
// `results` windows that are `spacing` positions apart. If there are several of both, they leave no
// gap.
struct BlockSide {
  int64_t first = 0;
  int64_t elements = 1;
  int64_t results = 1;
  int64_t spacing = 1;
};

using BlockSides = PerAxis<BlockSide>;

// Adds blocks of a summary's input to totals. Elements that a kernel can take are read where they
// lie. Others are decoded, cast and turned a few kilobytes at a time, which stay in the cache. Both
// ways give the same bits. An adder belongs to one thread at a time.
class BlockAdder {
 public:
  // `input` must outlive it.
  explicit BlockAdder(const SummaryInput& input) : input_(input) {}

  // Each of the totals has had `elements` added so far.
  absl::Status Add(const BlockSides& sides, Totals& totals, int64_t elements, bool is_alone);

 private:
  // A block as loops over some bytes.
  struct Loops {
    StridedCopy results;  // From one window to the next.
    StridedCopy outer;    // Within a window, along the axes before the inner ones.
    StridedCopy inner;
  };

  // `steps` are in bytes, for one position along each axis.
  Loops LoopsOf(const BlockSides& sides, const PerAxis<int64_t>& steps) const;

  // These make the block's elements those that the functions below add.
  absl::StatusOr<Loops> Find(const BlockSides& sides, const Totals& totals, bool is_alone);
  absl::StatusOr<Loops> Read(const BlockSides& sides, const Totals& totals, bool is_alone);

  // Says where the elements are that the functions below add, and how they are to be converted.
  void ReadFrom(const std::byte* source, const StridedCopy& elements, const View& view,
                const Totals& totals);

  // There is one of these for each kind of Lanes.
  void AddAsColumns(const StridedCopy& rows, const StridedCopy& results, Totals& totals);
  void AddAsRows(const StridedCopy& results, const StridedCopy& row, Totals& totals);
  void AddShortRows(const Loops& loops, Totals& totals, int64_t elements);
  void AddInterleaved(const Loops& loops, Totals& totals, int64_t elements);

  // Returns whether a kernel can take the innermost loop of `columns` as it lies.
  bool IsDirect(const StridedCopy& columns) const;

  // Returns those positions of the two, converted and side by side in scratch_.
  Matrix Gather(const StridedCopy& rows, ElementRange row_range, const StridedCopy& columns,
                ElementRange column_range);

  const SummaryInput& input_;
  const std::byte* source_ = nullptr;
  Transfer conversion_;  // Has no axes.
  absl::InlinedVector<DataType, 16> types_;
  std::unique_ptr<Totals> strands_ = Totals::For(input_.blocks().summary());
  Buffer block_;
  std::vector<std::byte> scratch_;
};

}  // namespace tensorslice::cpu
