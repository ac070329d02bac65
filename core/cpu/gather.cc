#include "gather.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>
#include <span>

#include "prefetch.h"

namespace tensorslice::cpu {
namespace {

// Moves one cell: with one move of kMove bytes if kExact, and otherwise with two that overlap.
template <int64_t kMove, bool kExact>
struct Cell {
  int64_t inexact_bytes;

  int64_t bytes() const { return kExact ? kMove : inexact_bytes; }

  void Move(const std::byte* from, std::byte* to) const {
    std::memcpy(to, from, kMove);
    if (!kExact) std::memcpy(to + bytes() - kMove, from + bytes() - kMove, kMove);
  }

  [[gnu::always_inline]] void PrefetchAt(const std::byte* base, int64_t offset) const {
    Prefetch(base, offset);
    if (kMove >= 16) Prefetch(base, offset + bytes() - 1);  // It may well straddle two lines.
  }
};

// The list touches most lines of `span`, which counts from a row's origin. So the next row is
// prefetched in order, which asks for each line once, and lets the hardware help.
template <typename CellType>
void GatherDenselyListed(const Rows rows, const CellType cell, ElementRange span) {
  const auto [count, stride, list] = rows.columns;
  const int64_t cells_for_a_line = count / (span.size() / kCacheLineBytes + 1);
  for (int64_t row = 0; row < rows.count; ++row) {
    const std::byte* from = rows.From(row);
    std::byte* to = rows.To(row);
    for (int64_t i = 0, ahead = span.begin; i < count; ahead += kCacheLineBytes) {
      if (ahead <= span.end) Prefetch(rows.From(row + 1), ahead);
      PrefetchOutput(to);
      for (const int64_t end = std::min(i + cells_for_a_line, count); i < end;
           ++i, to += cell.bytes())
        cell.Move(from + list[i] * stride, to);
    }
  }
}

template <typename CellType>
void GatherListed(const Rows rows, const CellType cell) {
  constexpr int64_t kCellsAhead = kPrefetchBytes / kCacheLineBytes;
  constexpr int64_t kMinDenseRows = 4;
  constexpr int64_t kMaxDenseBytes = 128 << 10;  // Two rows must stay in the cache.
  const auto [count, stride, list] = rows.columns;
  const bool long_list = count > kCellsAhead;
  if (long_list && rows.count >= kMinDenseRows) {
    const auto [least, most] = std::ranges::minmax(std::span(list, count));
    const ElementRange span{std::min(least * stride, most * stride),
                            std::max(least * stride, most * stride)};
    if (span.size() < std::min(count * kCacheLineBytes, kMaxDenseBytes))
      return GatherDenselyListed(rows, cell, span);
  }
  const int64_t cells_ahead = long_list ? kCellsAhead : 0;
  const int64_t rows_ahead = long_list ? 0 : kCellsAhead / count;
  for (int64_t row = 0; row < rows.count; ++row) {
    const std::byte* from = rows.From(row);
    const std::byte* ahead = rows.From(row + rows_ahead);
    std::byte* to = rows.To(row);
    for (int64_t i = 0; i < count; ++i, to += cell.bytes()) {
      cell.PrefetchAt(ahead, list[std::min(i + cells_ahead, count - 1)] * stride);
      PrefetchOutput(to);
      cell.Move(from + list[i] * stride, to);
    }
  }
}

template <typename CellType>
void GatherStrided(const Rows rows, const CellType cell) {
  const int64_t count = rows.columns.count;
  const int64_t stride = rows.columns.byte_stride;
  const Lookahead lookahead(count, stride, cell.bytes());
  for (int64_t row = 0; row < rows.count; ++row) {
    const Lookahead::Distances distances = lookahead.ForRow(rows, row);
    const std::byte* from = rows.From(row);
    std::byte* to = rows.To(row);
    for (int64_t i = 0; i < count;) {
      const int64_t distance = distances.At(i);
      for (const int64_t end = distances.Until(i, count); i < end; ++i, to += cell.bytes()) {
        cell.PrefetchAt(from + i * stride, distance);
        PrefetchOutput(to);
        cell.Move(from + i * stride, to);
      }
    }
  }
}

template <int64_t kMove, bool kExact>
void GatherCells(const Rows& rows) {
  const Cell<kMove, kExact> cell{rows.cell_bytes};
  rows.columns.list != nullptr ? GatherListed(rows, cell) : GatherStrided(rows, cell);
}

// Picks the largest power of two, up to kMove, that a cell can be moved with.
template <int64_t kMove>
void GatherBySize(const Rows& rows) {
  if (rows.cell_bytes == kMove) {
    GatherCells<kMove, true>(rows);
  } else if (rows.cell_bytes > kMove) {
    GatherCells<kMove, false>(rows);
  } else if constexpr (kMove > 1) {
    GatherBySize<kMove / 2>(rows);
  }
}

}  // namespace

void Repeat(const Rows& rows) {
  constexpr int64_t kMove = 16;
  std::array<std::byte, kMove> pattern{};
  for (int64_t i = 0; i < kMove; ++i) pattern[i] = rows.source[i & (rows.cell_bytes - 1)];
  const int64_t bytes = rows.RowBytes();
  for (int64_t row = 0; row < rows.count; ++row) {
    std::byte* to = rows.To(row);
    Prefetch(rows.To(std::min(row + 16, rows.count - 1)), 0);
    if (bytes < kMove) {
      std::copy_n(pattern.data(), bytes, to);
      continue;
    }
    for (int64_t at = 0; at < bytes - kMove; at += kMove) {
      if (bytes > kPrefetchBytes) PrefetchOutput(to + at);
      std::memcpy(to + at, pattern.data(), kMove);
    }
    std::memcpy(to + bytes - kMove, pattern.data(), kMove);
  }
}

void Gather(const Rows& rows) {
  assert(rows.cell_bytes > 0 && rows.cell_bytes <= kMaxGatherBytes);
  GatherBySize<kMaxGatherBytes / 2>(rows);
}

}  // namespace tensorslice::cpu
