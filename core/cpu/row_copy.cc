#include "row_copy.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstdlib>

#include "gather.h"
#include "row_cursor.h"

namespace tensorslice::cpu {
namespace {

// With fewer pieces than this, moving each is quicker than working out a pattern.
constexpr int64_t kMinShuffledPieces = 256;

std::span<const CopyAxis> DropLast(std::span<const CopyAxis> axes) {
  return axes.first(axes.size() - 1);
}

// With fewer output columns than this, the source is read as that many sequential streams, and
// tiles would gain nothing.
constexpr int64_t kMinTransposedColumns = 16;

bool IsTransposed(std::span<const CopyAxis> axes, int64_t elements) {
  const int64_t outermost = std::abs(axes.front().byte_stride);
  return outermost < kCacheLineBytes && outermost < std::abs(axes.back().byte_stride) &&
         elements >= kMinTransposedColumns * axes.front().count;
}

}  // namespace

RowCopy::RowCopy(const StridedCopy& copy, const std::byte* source, std::span<std::byte> out)
    : source_(source + copy.byte_offset), out_(out) {
  const std::span<const CopyAxis> axes(copy.axes.data(), copy.axes.size());
  const int width = copy.element_bytes;
  const bool ends_in_run =
      !axes.empty() && axes.back().list == nullptr && axes.back().byte_stride == width;
  const int64_t run_bytes = ends_in_run ? axes.back().count * width : width;
  const std::span<const CopyAxis> run_axes = ends_in_run ? DropLast(axes) : axes;

  if (run_bytes > kMaxGatherBytes) {
    Choose(Kernel::kRuns, run_axes, axes.back(), width);
  } else if (run_axes.empty()) {
    Choose(Kernel::kGather, {}, CopyAxis{}, run_bytes);
  } else if (IsTransposed(axes, copy.ElementCount())) {
    Choose(Kernel::kTranspose, axes.subspan(1), axes.front(), width);
  } else if (!TryShuffle(axes, width, run_bytes)) {
    Choose(Kernel::kGather, DropLast(run_axes), run_axes.back(), run_bytes);
  }
}

bool RowCopy::TryShuffle(std::span<const CopyAxis> axes, int element_bytes, int64_t run_bytes) {
  if (kernels_.shuffle == nullptr || run_bytes >= kShuffleBytes ||
      std::ssize(out_) < kMinShuffledPieces * run_bytes) {
    return false;
  }
  // The output is larger than a vector, so this stops at some axis.
  int64_t cell_bytes = element_bytes;
  size_t column_axis = axes.size() - 1;
  while (cell_bytes * axes[column_axis].count <= kShuffleBytes) {
    cell_bytes *= axes[column_axis--].count;
  }
  const CopyAxis& columns = axes[column_axis];
  if (columns.list != nullptr) return false;

  pattern_ = ShufflePattern::Make(columns, axes.subspan(column_axis + 1), element_bytes);
  if (!pattern_) return false;

  // Where there is a load for each piece, joining pieces pays only if they share a cache line.
  const int64_t cells = pattern_->cells_per_vector;
  const int64_t pieces = cells * cell_bytes / run_bytes;
  const bool close = pieces > 1 && cells * std::abs(columns.byte_stride) <= kCacheLineBytes;
  if (pattern_->body.loads >= pieces + (close ? 1 : 0)) return false;
  Choose(Kernel::kShuffle, axes.first(column_axis), columns, cell_bytes);
  return true;
}

void RowCopy::Choose(Kernel kernel, std::span<const CopyAxis> row_axes, const CopyAxis& columns,
                     int64_t cell_bytes) {
  kernel_ = kernel;
  row_axes_ = row_axes;
  columns_ = columns;
  cell_bytes_ = cell_bytes;
  for (const CopyAxis& axis : row_axes) row_count_ *= axis.count;
}

int64_t RowCopy::CellCost() const {
  const int64_t pitch = columns_.list != nullptr ? kCacheLineBytes : std::abs(columns_.byte_stride);
  return cell_bytes_ + std::max(cell_bytes_, std::min(pitch, kCacheLineBytes));
}

void RowCopy::Run(const Block& block) const {
  assert(block.rows.begin >= 0 && block.rows.end <= row_count_);
  assert(block.columns.begin >= 0 && block.columns.end <= columns_.count);
  const bool transposed = kernel_ == Kernel::kTranspose;
  const int64_t out_stride = (transposed ? row_count_ : columns_.count) * cell_bytes_;
  const int64_t row_step = transposed ? cell_bytes_ : out_stride;
  const int64_t column_step = transposed ? out_stride : cell_bytes_;

  std::array<int64_t, Rows::kMaxCount + Rows::kLookahead> offsets;
  Rows rows{source_, offsets.data(), 0, columns_, cell_bytes_, nullptr, out_stride};
  rows.source += rows.columns.Narrow(block.columns.begin, block.columns.size());

  RowCursor cursor(row_axes_, block.rows.begin);
  int64_t known = 0;  // The rows at the front of `offsets` that were the last batch's lookahead.
  for (int64_t row = block.rows.begin; row < block.rows.end; row += rows.count) {
    const int64_t wanted = std::min<int64_t>(block.rows.end - row, std::ssize(offsets));
    rows.count = std::min(wanted, Rows::kMaxCount);
    std::copy_n(&offsets[Rows::kMaxCount], known, offsets.begin());
    cursor.Next(std::span(offsets).subspan(known, wanted - known));
    std::fill(offsets.begin() + wanted, offsets.begin() + rows.count + Rows::kLookahead,
              offsets[wanted - 1]);
    known = wanted - rows.count;

    rows.out = &out_[row * row_step + block.columns.begin * column_step];
    RunKernel(rows);
  }
}

void RowCopy::RunKernel(const Rows& rows) const {
  switch (kernel_) {
    case Kernel::kRuns:
      assert(rows.RowBytes() >= kCacheLineBytes);
      return kernels_.copy_runs(rows);
    case Kernel::kShuffle:
      assert(pattern_.has_value() && rows.RowBytes() >= kShuffleBytes);
      return kernels_.shuffle(rows, *pattern_);
    case Kernel::kTranspose:
      return kernels_.transpose(rows);
    case Kernel::kGather:
      return Gather(rows);
  }
}

}  // namespace tensorslice::cpu
