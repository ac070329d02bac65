#include "row_copy.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstdlib>
#include <numeric>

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

RowCopy::RowCopy(const Transfer& transfer, const std::byte* source, std::byte* out, bool streams)
    : transfer_(transfer),
      source_(transfer.constant != nullptr ? transfer.constant
                                           : source + transfer.copy.byte_offset),
      out_(out),
      streams_(streams) {
  ChooseKernel(std::span(transfer.copy.axes).last(transfer.DenseAxisCount()));
  const bool swaps_in_one_pass =
      kernel_ == Kernel::kRuns && transfer_.types.empty() && kernels_.swap_runs != nullptr;
  stages_tiles_ = (transfer_.copy.swap_bytes > 1 && !swaps_in_one_pass) ||
                  transfer_.types.size() > (kernel_ == Kernel::kRuns ? 2 : 0);
  ChooseStreaming();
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

// A line that is streamed in part costs more than it saves, so short pieces must be whole lines.
void RowCopy::ChooseStreaming() {
  constexpr int64_t kMinStreamedPiece = 8 * kCacheLineBytes;
  const int64_t piece = kernel_ == Kernel::kTranspose ? plane_rows_ * transfer_.OutElementBytes()
                                                      : columns_.count * out_column_stride_;
  const size_t gapped_axes = transfer_.out_strides.size() - transfer_.DenseAxisCount();
  uintptr_t offsets = reinterpret_cast<uintptr_t>(out_) | piece;
  for (size_t axis = 0; axis < gapped_axes; ++axis) offsets |= transfer_.out_strides[axis];
  const bool is_in_lines =
      (gapped_axes == 0 || kernel_ == Kernel::kRuns) && offsets % kCacheLineBytes == 0;
  const bool is_cut_short = kernel_ == Kernel::kTranspose && stages_tiles_;
  streams_ = streams_ && (is_in_lines || (piece >= kMinStreamedPiece && !is_cut_short));

  // Whole lines cost the same wherever they are streamed to, so the rows go in the source's order.
  const auto is_listed = [](const CopyAxis& axis) { return axis.list != nullptr; };
  if (!streams_ || !is_in_lines || kernel_ != Kernel::kRuns ||
      std::ranges::any_of(row_axes_, is_listed))
    return;
  PerAxis<size_t> order(row_axes_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [this](size_t axis) {
    return std::pair(-std::abs(row_axes_[axis].byte_stride), axis);
  });
  row_axes_.clear();
  out_rows_.axes.clear();
  row_count_ = 1;
  for (const size_t axis : order) AddRowAxis(axis);
}

void RowCopy::ChooseTiles() {
  // Rows that lie closer together than their cells share cache lines, so they go side by side.
  const int64_t pitch = columns_.list != nullptr ? 0 : std::abs(columns_.byte_stride);
  const bool rows_interleave =
      kernel_ != Kernel::kTranspose && !row_axes_.empty() &&
      std::abs(row_axes_.back().byte_stride) < std::min(pitch, kCacheLineBytes);
  if (rows_interleave) {
    tile_columns_ = std::max(column_unit(), kTileBytes / std::min(pitch, 2 * kCacheLineBytes));
    tile_rows_ = row_unit_ = std::min(row_axes_.back().count, Rows::kMaxCount);
  }
  if (!stages_tiles_) return;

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
            out_column_stride_,
            streams_};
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
  if (streams_) kernels_.finish_streaming();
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
      stages_tiles_ ? RunStaged(tile) : RunKernel(tile);
      column += count;
      left -= count;
    }
  }
}

void RowCopy::RunKernel(const Rows& rows) const {
  switch (kernel_) {
    case Kernel::kRuns:
      assert(rows.RowBytes() >= kCacheLineBytes);
      if (stages_tiles_) return kernels_.copy_runs(rows);
      if (transfer_.copy.swap_bytes > 1) return kernels_.swap_runs(rows, transfer_.copy.swap_bytes);
      return transfer_.types.empty() ? kernels_.copy_runs(rows) : RunCast(transfer_.types, rows);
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

void RowCopy::RunCast(std::span<const DataType> types, const Rows& rows) const {
  if (const Decoding* decoding = transfer_.DecodingAt(transfer_.types.size() - types.size()))
    return kernels_.decode_runs(*decoding, rows);
  kernels_.cast_runs(types[0], types[1], rows);
}

// A line is a piece of the tile that is contiguous in the output: a row, or if it is transposed, a
// column.
void RowCopy::RunStaged(const Rows& rows) const {
  const bool is_transposed = kernel_ == Kernel::kTranspose;
  std::span<const DataType> types = transfer_.types;
  int64_t width = transfer_.copy.element_bytes;
  const int64_t elements = rows.count * rows.RowBytes() / width;
  int64_t lines = is_transposed ? rows.columns.count : rows.count;

  alignas(kCacheLineBytes) std::array<std::array<std::byte, kMaxTileBytes>, 2> buffers;
  std::byte* tile = buffers[0].data();
  std::byte* spare = buffers[1].data();
  std::array<int64_t, Rows::kMaxCount + Rows::kLookahead> offsets;
  const auto space_offsets = [&](int64_t count, int64_t pitch) {
    for (int64_t i = 0; i < count; ++i) offsets[i] = i * pitch;
  };
  space_offsets(rows.count, is_transposed ? width : rows.RowBytes());
  RunKernel({rows.source, rows.offsets, rows.count, rows.columns, rows.cell_bytes, tile,
             offsets.data(), elements / lines * width});
  if (transfer_.copy.swap_bytes > 1)
    kernels_.swap_bytes(std::span(tile, elements * width), transfer_.copy.swap_bytes);
  for (; types.size() > 2; types = types.subspan(1)) {
    space_offsets(1 + Rows::kLookahead, 0);
    RunCast(types, {tile, offsets.data(), 1, {elements, width}, width, spare, offsets.data()});
    std::swap(tile, spare);
    width = ByteWidth(types[1]);
  }

  std::array<int64_t, Rows::kMaxCount> out_offsets;
  for (int64_t i = 0; i < lines; ++i)
    out_offsets[i] =
        is_transposed ? rows.out_offsets[0] + i * out_column_stride_ : rows.out_offsets[i];
  if (out_offsets[lines - 1] - out_offsets[0] ==
      (elements - elements / lines) * transfer_.OutElementBytes())
    lines = 1;
  space_offsets(lines + Rows::kLookahead, elements / lines * width);
  const Rows last{
      tile, offsets.data(), lines, {elements / lines, width}, width, rows.out, out_offsets.data(),
      0,    streams_};
  if (!types.empty()) return RunCast(types, last);
  if (streams_ && last.RowBytes() >= kCacheLineBytes) return kernels_.copy_runs(last);
  for (int64_t i = 0; i < lines; ++i) std::copy_n(last.From(i), last.RowBytes(), last.To(i));
}

}  // namespace tensorslice::cpu
