#include "row_copy.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstdlib>

#include "gather.h"
#include "row_cursor.h"
#include "tensorslice/cast.h"

namespace tensorslice::cpu {
namespace {

// With fewer pieces than this, moving each is quicker than working out a pattern.
constexpr int64_t kMinShuffledPieces = 256;

// With fewer output columns than this, the source is read as that many sequential streams, and
// tiles would gain nothing.
constexpr int64_t kMinTransposedColumns = 16;

// A tile that is to be converted aims at the first size, and never passes the second.
constexpr int64_t kTileBytes = 8 << 10;
constexpr int64_t kMaxTileBytes = 64 << 10;

}  // namespace

RowCopy::RowCopy(const Transfer& transfer, const std::byte* source, std::byte* out)
    : transfer_(transfer),
      source_(transfer.constant != nullptr ? transfer.constant
                                           : source + transfer.copy.byte_offset),
      out_(out) {
  ChooseKernel(std::span(transfer.copy.axes).last(transfer.DenseAxisCount()));
  ChooseTiles();
}

void RowCopy::ChooseKernel(std::span<const CopyAxis> dense) {
  const int width = transfer_.copy.element_bytes;
  if (transfer_.constant != nullptr) return Choose(Kernel::kRepeat, 0, !dense.empty());
  const CopyAxis inner = dense.empty() || dense.back().list != nullptr ? CopyAxis{} : dense.back();
  const bool is_long = inner.count * width > kMaxGatherBytes;
  if (is_long && inner.byte_stride == width) return Choose(Kernel::kRuns, 0, true);
  if (is_long && inner.byte_stride == -width && kernels_.reverse != nullptr)
    return Choose(Kernel::kReverse, 0, true);
  const size_t run_axes = inner.byte_stride == width ? 1 : 0;
  if (dense.size() == run_axes) return Choose(Kernel::kGather, run_axes, false);
  if (!TryTranspose(dense) && !TryShuffle(dense, run_axes > 0 ? inner.count * width : width))
    Choose(Kernel::kGather, run_axes, true);
}

bool RowCopy::TryTranspose(std::span<const CopyAxis> dense) {
  const std::span<const CopyAxis> axes(transfer_.copy.axes);
  const auto pitch = [](const CopyAxis& axis) {
    return axis.byte_stride == 0 ? INT64_MAX : std::abs(axis.byte_stride);
  };
  const auto finest = std::ranges::min_element(axes, {}, pitch);
  const size_t position = finest - axes.begin();
  int64_t plane_rows = 1;
  for (const CopyAxis& axis : dense.last(std::min(dense.size(), axes.size() - position - 1)))
    plane_rows *= axis.count;
  // Pixels are taken apart faster by a shuffle for each channel.
  const int64_t inner_pitch = std::abs(axes.back().byte_stride);
  const bool are_pixels = axes.back().list == nullptr && inner_pitch <= kShuffleBytes;
  if (pitch(*finest) >= std::min(kCacheLineBytes, inner_pitch) ||
      plane_rows < kMinTransposedColumns || are_pixels)
    return false;

  kernel_ = Kernel::kTranspose;
  columns_ = *finest;
  out_column_stride_ = transfer_.out_strides[position];
  cell_bytes_ = transfer_.copy.element_bytes;
  plane_rows_ = plane_rows;
  row_unit_ = plane_rows < 2 * Rows::kMaxCount ? plane_rows : Rows::kMaxCount;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axis != position) AddRowAxis(axis);
  }
  return true;
}

bool RowCopy::TryShuffle(std::span<const CopyAxis> dense, int64_t run_bytes) {
  const int width = transfer_.copy.element_bytes;
  if (kernels_.shuffle == nullptr || run_bytes >= kShuffleBytes ||
      transfer_.copy.ElementCount() * width < kMinShuffledPieces * run_bytes) {
    return false;
  }
  int64_t cell_bytes = width;
  size_t column_axis = dense.size() - 1;
  while (cell_bytes * dense[column_axis].count <= kShuffleBytes) {
    if (column_axis == 0) return false;
    cell_bytes *= dense[column_axis--].count;
  }
  const CopyAxis& columns = dense[column_axis];
  if (columns.list != nullptr) return false;

  pattern_ = ShufflePattern::Make(columns, dense.subspan(column_axis + 1), width);
  if (!pattern_) return false;

  // Where there is a load for each piece, joining pieces pays only if they share a cache line.
  const int64_t cells = pattern_->cells_per_vector;
  const int64_t pieces = cells * cell_bytes / run_bytes;
  const bool close = pieces > 1 && cells * std::abs(columns.byte_stride) <= kCacheLineBytes;
  if (pattern_->body.loads >= pieces + (close ? 1 : 0)) return false;
  Choose(Kernel::kShuffle, dense.size() - column_axis - 1, true);
  return true;
}

void RowCopy::Choose(Kernel kernel, size_t cell_axes, bool has_columns) {
  std::span<const CopyAxis> axes(transfer_.copy.axes);
  kernel_ = kernel;
  cell_bytes_ = transfer_.copy.element_bytes;
  out_column_stride_ = transfer_.OutElementBytes();
  for (const CopyAxis& axis : axes.last(cell_axes)) {
    cell_bytes_ *= axis.count;
    out_column_stride_ *= axis.count;
  }
  const size_t row_axes = axes.size() - cell_axes - (has_columns ? 1 : 0);
  if (has_columns) columns_ = axes[row_axes];
  for (size_t axis = 0; axis < row_axes; ++axis) AddRowAxis(axis);
}

void RowCopy::AddRowAxis(size_t axis) {
  const int64_t count = row_axes_.emplace_back(transfer_.copy.axes[axis]).count;
  out_rows_.AppendAxis({count, transfer_.out_strides[axis]});
  row_count_ *= count;
}

void RowCopy::ChooseTiles() {
  const bool is_swapped = transfer_.copy.swap_bytes > 1;
  const size_t direct_types = kernel_ == Kernel::kRuns ? 2 : 0;
  converts_tiles_ = is_swapped || transfer_.types.size() > direct_types;

  // Rows that lie closer together than their cells share cache lines, so they go side by side.
  const int64_t pitch = columns_.list != nullptr ? 0 : std::abs(columns_.byte_stride);
  const bool rows_interleave =
      kernel_ != Kernel::kTranspose && !row_axes_.empty() &&
      std::abs(row_axes_.back().byte_stride) < std::min(pitch, kCacheLineBytes);
  if (rows_interleave) {
    tile_columns_ = std::max(column_unit(), kTileBytes / std::min(pitch, 2 * kCacheLineBytes));
    tile_rows_ = row_unit_ = std::min(row_axes_.back().count, Rows::kMaxCount);
  }
  if (!converts_tiles_) return;

  int widest = transfer_.copy.element_bytes;
  for (const DataType type : transfer_.types) widest = std::max(widest, ByteWidth(type));
  const int64_t wide_cell = cell_bytes_ / transfer_.copy.element_bytes * widest;
  const int64_t least_columns =
      kernel_ == Kernel::kTranspose ? column_unit() : kCacheLineBytes / cell_bytes_ + 1;
  const int64_t row_bytes = kernel_ == Kernel::kTranspose ? 0 : kTileBytes;
  tile_columns_ = std::min(tile_columns_, std::max(least_columns, row_bytes / wide_cell));
  const int64_t widest_row = std::min(columns_.count, 2 * tile_columns_) * wide_cell;
  const int64_t room =
      kernel_ == Kernel::kTranspose || rows_interleave ? kMaxTileBytes : 2 * kTileBytes;
  tile_rows_ = std::clamp<int64_t>(room / widest_row, 1, tile_rows_);
}

int64_t RowCopy::CellCost() const {
  const int64_t pitch = columns_.list != nullptr ? kCacheLineBytes : std::abs(columns_.byte_stride);
  const int64_t out_bytes =
      cell_bytes_ / transfer_.copy.element_bytes * transfer_.OutElementBytes();
  return out_bytes + std::max(cell_bytes_, std::min(pitch, kCacheLineBytes));
}

void RowCopy::Run(const Block& block) const {
  assert(block.rows.begin >= 0 && block.rows.end <= row_count_);
  assert(block.columns.begin >= 0 && block.columns.end <= columns_.count);
  std::array<int64_t, Rows::kMaxCount + Rows::kLookahead> offsets;
  std::array<int64_t, Rows::kMaxCount> out_offsets;
  Rows rows{source_,
            offsets.data(),
            0,
            columns_,
            cell_bytes_,
            out_ + block.columns.begin * out_column_stride_,
            out_offsets.data(),
            out_column_stride_};
  rows.source += rows.columns.Narrow(block.columns.begin, block.columns.size());

  RowCursor cursor(row_axes_, block.rows.begin);
  RowCursor out_cursor(out_rows_.axes, block.rows.begin);
  const int64_t batch_rows = Rows::kMaxCount - Rows::kMaxCount % tile_rows_;
  int64_t known = 0;  // The rows at the front of `offsets` that were the last batch's lookahead.
  for (int64_t row = block.rows.begin; row < block.rows.end; row += rows.count) {
    std::copy_n(offsets.begin() + rows.count, rows.count > 0 ? known : 0, offsets.begin());
    rows.count = std::min({block.rows.end - row, batch_rows, plane_rows_ - row % plane_rows_});
    const int64_t wanted = std::min(block.rows.end - row, rows.count + Rows::kLookahead);
    cursor.Next(std::span(offsets).subspan(known, wanted - known));
    std::fill(offsets.begin() + wanted, offsets.begin() + rows.count + Rows::kLookahead,
              offsets[wanted - 1]);
    known = wanted - rows.count;
    out_cursor.Next(std::span(out_offsets).first(rows.count));
    RunTiles(rows);
  }
}

void RowCopy::RunTiles(const Rows& batch) const {
  for (int64_t row = 0; row < batch.count; row += tile_rows_) {
    for (int64_t column = 0, left = batch.columns.count; left > 0;) {
      const int64_t count = left / 2 < tile_columns_ ? left : tile_columns_;
      Rows tile = batch;
      tile.offsets += row;
      tile.out_offsets += row;
      tile.count = std::min(tile_rows_, batch.count - row);
      tile.source += tile.columns.Narrow(column, count);
      tile.out += column * out_column_stride_;
      converts_tiles_ ? RunAndConvert(tile) : RunKernel(tile);
      column += count;
      left -= count;
    }
  }
}

void RowCopy::RunKernel(const Rows& rows) const {
  switch (kernel_) {
    case Kernel::kRuns:
      assert(rows.RowBytes() >= kCacheLineBytes);
      if (converts_tiles_ || transfer_.types.empty()) return kernels_.copy_runs(rows);
      return kernels_.cast_runs(transfer_.types[0], transfer_.types[1], rows);
    case Kernel::kReverse:
      assert(rows.RowBytes() >= kCacheLineBytes);
      return kernels_.reverse(rows);
    case Kernel::kShuffle:
      assert(pattern_.has_value() && rows.RowBytes() >= kShuffleBytes);
      return kernels_.shuffle(rows, *pattern_);
    case Kernel::kTranspose:
      return kernels_.transpose(rows);
    case Kernel::kGather:
      return Gather(rows);
    case Kernel::kRepeat:
      return Repeat(rows);
  }
}

// A line is a piece of the tile that is contiguous in the output: a row, or if it is transposed, a
// column.
void RowCopy::RunAndConvert(const Rows& rows) const {
  const bool is_transposed = kernel_ == Kernel::kTranspose;
  int64_t lines = is_transposed ? rows.columns.count : rows.count;
  int width = transfer_.copy.element_bytes;
  int64_t line_elements = rows.count * rows.RowBytes() / width / lines;
  alignas(kCacheLineBytes) std::array<std::array<std::byte, kMaxTileBytes>, 2> buffers;
  std::array<int64_t, Rows::kMaxCount + Rows::kLookahead> offsets;
  const auto space_offsets = [&](int64_t count, int64_t pitch) {
    for (int64_t i = 0; i < count; ++i) offsets[i] = i * pitch;
  };
  space_offsets(rows.count, is_transposed ? width : rows.RowBytes());
  Rows staged = rows;
  staged.out = buffers[0].data();
  staged.out_offsets = offsets.data();
  staged.out_column_stride = line_elements * width;
  RunKernel(staged);

  std::span<std::byte> tile(buffers[0].data(), lines * line_elements * width);
  if (transfer_.copy.swap_bytes > 1) kernels_.swap_bytes(tile, transfer_.copy.swap_bytes);
  std::span<const DataType> types = transfer_.types;
  for (size_t next = 1; types.size() > 2; types = types.subspan(1), next ^= 1U) {
    Cast(types[0], types[1], tile, buffers[next].data());
    width = ByteWidth(types[1]);
    tile = std::span(buffers[next]).first(lines * line_elements * width);
  }

  std::array<int64_t, Rows::kMaxCount> out_offsets;
  for (int64_t i = 0; i < lines; ++i)
    out_offsets[i] =
        is_transposed ? rows.out_offsets[0] + i * out_column_stride_ : rows.out_offsets[i];
  if (out_offsets[lines - 1] - out_offsets[0] ==
      (lines - 1) * line_elements * transfer_.OutElementBytes())
    line_elements *= std::exchange(lines, 1);
  space_offsets(lines + Rows::kLookahead, line_elements * width);
  Rows converted{tile.data(), offsets.data(),    lines, {line_elements, width}, width,
                 rows.out,    out_offsets.data()};
  if (!types.empty()) return kernels_.cast_runs(types[0], types[1], converted);
  for (int64_t i = 0; i < lines; ++i)
    std::copy_n(converted.From(i), converted.RowBytes(), converted.To(i));
}

}  // namespace tensorslice::cpu
