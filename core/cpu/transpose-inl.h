// Transposition. It goes through a small dense tile, so that the source
// and the output are each touched in runs of whole cache lines, whatever their strides: rows a
// power of two apart would otherwise evict each other.
#if defined(TENSORSLICE_CPU_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_TRANSPOSE_INL_H_
#undef TENSORSLICE_CPU_TRANSPOSE_INL_H_
#else
#define TENSORSLICE_CPU_TRANSPOSE_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "kernels.h"
#include "prefetch.h"
#include "runs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorslice::cpu::HWY_NAMESPACE {

// Vectors interleave within blocks of this size, so a tile is made of squares one block wide.
inline constexpr int64_t kBlockBytes = 16;

// Transposes as many squares as a vector has blocks, and returns its size. Row i of each is in the
// vector at `from + i * from_stride`.
template <int64_t kBytes>
HWY_INLINE int64_t TransposeSquares(const std::byte* from, int64_t from_stride, std::byte* to,
                                    int64_t to_stride) {
  constexpr int64_t kSide = kBlockBytes / kBytes;
#if HWY_TARGET == HWY_SCALAR
  for (int64_t row = 0; row < kSide; ++row) {
    for (int64_t i = 0; i < kSide; ++i) {
      std::memcpy(to + i * to_stride + row * kBytes, from + row * from_stride + i * kBytes, kBytes);
    }
  }
  return kBlockBytes;
#else
  const hn::ScalableTag<uint8_t> bytes;
  const hn::ScalableTag<hwy::UnsignedFromSize<std::min<size_t>(kBytes, 8)> > d;
  // This holds the rows after each round. It is a plain array, because the member functions of a
  // std::array would be compiled for another target.
  constexpr int kRounds = std::countr_zero(size_t{kSide});
  hn::Vec<decltype(d)> rows[kRounds + 1][kSide];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) {
    rows[0][i] = hn::BitCast(d, hn::Load(bytes, AsLanes(from + i * from_stride)));
  }
  // Each perfect shuffle rotates the bits of (row, column) by one.
#pragma GCC unroll 4
  for (int round = 0; round < kRounds; ++round) {
    const auto* before = rows[round];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kSide / 2; ++i) {
      rows[round + 1][2 * i] = hn::InterleaveLower(d, before[i], before[i + kSide / 2]);
      rows[round + 1][2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kSide / 2]);
    }
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) {
    hn::StoreU(hn::BitCast(bytes, rows[kRounds][i]), bytes, AsLanes(to + i * to_stride));
  }
  return hn::Lanes(bytes);
#endif
}

// A rectangle of elements of kBytes each, which stays in the second-level cache. It is high,
// because memory takes long runs faster, and because a run that is not aligned has two lines that
// cannot be streamed.
template <int64_t kBytes>
class Tile {
 public:
  static constexpr int64_t kWidth = 256 / kBytes;
  static constexpr int64_t kHeight = std::min(1024 / kBytes, Rows::kMaxCount);

  // Loads `height` rows from `first_row` on. Of each row it takes the elements that `columns` leads
  // to, starting `offset` bytes from the row's origin.
  void Read(const Rows& rows, int64_t first_row, int64_t height, int64_t offset,
            const CopyAxis columns) {
    const bool contiguous = columns.list == nullptr && columns.byte_stride == kBytes;
    const int64_t width_bytes = columns.count * kBytes;
    const bool is_in_blocks = contiguous && width_bytes % kBlockBytes == 0;
    std::array<std::byte, kRowBytes> gathered{};
    for (int64_t row = 0; row < height; ++row) {
      const std::byte* from = rows.From(first_row + row) + offset;
      const std::byte* ahead = rows.From(first_row + row + kRowsAhead) + offset;
      if (contiguous) {
        PrefetchRun(ahead, 0, width_bytes);
        if (!is_in_blocks) CopyShortRun(from, gathered.data(), width_bytes);
      } else {
        for (int64_t i = 0; i < columns.count; ++i) {
          Prefetch(ahead, columns.ByteOffset(i));
          std::memcpy(&gathered[i * kBytes], from + columns.ByteOffset(i), kBytes);
        }
      }
      PutRow(row, is_in_blocks ? from : gathered.data(), width_bytes);
    }
  }

  // Writes the tile's first `width` columns as rows of the output, `stride` bytes apart.
  void WriteTransposed(int64_t height, int64_t width, std::byte* to, int64_t stride,
                       bool streams) const {
    const int64_t run_bytes = height * kBytes;
    const bool is_in_lines =
        (reinterpret_cast<uintptr_t>(to) | stride | run_bytes) % kCacheLineBytes == 0;
    alignas(kCacheLineBytes) std::array<std::byte, kSquare * kRunBytes> edge;
    for (int64_t column = 0; column < width; column += kSquare) {
      std::byte* runs = to + column * stride;
      const int64_t run_count = std::min(kSquare, width - column);
      for (int64_t i = 0; i < run_count && !(streams && is_in_lines); ++i) {
        const int64_t ahead = (i + std::max(kSquare, kRowsAhead)) * stride;
        PrefetchRun(runs, ahead, streams ? 1 : run_bytes);
        Prefetch(runs, ahead + run_bytes - 1);
      }
      const bool whole = !streams && run_bytes % kCacheLineBytes == 0 && run_count == kSquare;
      const std::byte* strip = &strips_[column / kSquare * kStripPitch];
      for (int64_t at = 0; at < run_bytes;) {
        at += TransposeSquares<kBytes>(strip + at, kRunBytes, (whole ? runs : edge.data()) + at,
                                       whole ? stride : kRunBytes);
      }
      for (int64_t i = 0; !whole && i < run_count; ++i) {
        streams ? StreamRun(&edge[i * kRunBytes], runs + i * stride, run_bytes)
                : CopyShortRun(&edge[i * kRunBytes], runs + i * stride, run_bytes);
      }
    }
  }

 private:
  static constexpr int64_t kRowBytes = kWidth * kBytes;
  static constexpr int64_t kRunBytes = kHeight * kBytes;
  static constexpr int64_t kSquare = kBlockBytes / kBytes;
  static constexpr int64_t kStrips = kRowBytes / kBlockBytes;
  // This is deliberately not a power of two, so that strips do not evict each other.
  static constexpr int64_t kStripPitch = kSquare * kRunBytes + kCacheLineBytes;
  static constexpr int64_t kRowsAhead = kPrefetchBytes / kRowBytes;

  HWY_INLINE void PutRow(size_t row, const std::byte* from, int64_t bytes) {
    std::byte* to = &strips_[row % kSquare * kRunBytes + row / kSquare * kBlockBytes];
#pragma GCC unroll 16
    for (int64_t strip = 0; strip < kStrips; ++strip) {
      if (strip * kBlockBytes >= bytes) break;
      std::memcpy(to + strip * kStripPitch, from + strip * kBlockBytes, kBlockBytes);
    }
  }

  static HWY_INLINE void PrefetchRun(const std::byte* base, int64_t offset, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += kCacheLineBytes) Prefetch(base, offset + at);
    Prefetch(base, offset + bytes - 1);
  }

  // The lines that a run shares with its neighbours are written as usual.
  static HWY_INLINE void StreamRun(const std::byte* from, std::byte* to, int64_t bytes) {
    const auto [begin, end] = WholeLinesOf(to, bytes);
    if (begin > 0) CopyShortRun(from, to, begin);
    for (int64_t at = begin; at < end; at += kCacheLineBytes) StreamLine(from + at, to + at);
    if (end < bytes) CopyShortRun(from + end, to + end, bytes - end);
  }

  // If this were inlined it would become a string instruction, which is slow to start.
  static HWY_NOINLINE void CopyShortRun(const std::byte* from, std::byte* to, int64_t bytes) {
    std::memcpy(to, from, bytes);
  }

  // A strip is a column of squares, laid side by side: transposed, they are rows of the output. At
  // an edge, squares include bytes that are never written out.
  alignas(kCacheLineBytes) std::array<std::byte, kStrips * kStripPitch> strips_;
};

template <int64_t kBytes>
void TransposeElements(const Rows& rows) {
  constexpr int64_t kWidth = Tile<kBytes>::kWidth;
  constexpr int64_t kHeight = Tile<kBytes>::kHeight;
  Tile<kBytes> tile;
  for (int64_t column = 0; column < rows.columns.count; column += kWidth) {
    CopyAxis columns = rows.columns;
    const int64_t offset = columns.Narrow(column, std::min(kWidth, columns.count - column));
    for (int64_t row = 0; row < rows.count; row += kHeight) {
      const int64_t height = std::min(kHeight, rows.count - row);
      tile.Read(rows, row, height, offset, columns);
      tile.WriteTransposed(height, columns.count, rows.To(row) + column * rows.out_column_stride,
                           rows.out_column_stride, rows.streams);
    }
  }
}

inline void Transpose(const Rows& rows) {
  static constexpr std::array kByWidth = {TransposeElements<1>, TransposeElements<2>,
                                          TransposeElements<4>, TransposeElements<8>,
                                          TransposeElements<16>};
  kByWidth[std::countr_zero(static_cast<uint64_t>(rows.cell_bytes))](rows);
}

}  // namespace tensorslice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
