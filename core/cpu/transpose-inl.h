// Transposition, for column-major sources. It goes through a small dense tile, so that the source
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

// The side of a square of elements that is transposed in registers.
template <int64_t kBytes>
constexpr int64_t kSquare = HWY_TARGET == HWY_SCALAR ? 1 : 16 / kBytes;

template <int64_t kBytes>
HWY_INLINE void TransposeSquare(const std::byte* from, std::byte* to,
                                [[maybe_unused]] int64_t stride) {
  constexpr int64_t kSide = kSquare<kBytes>;
  if constexpr (kSide == 1) {
    std::memcpy(to, from, kBytes);
  } else {
#if HWY_TARGET != HWY_SCALAR
    using Lane = hwy::UnsignedFromSize<kBytes>;
    const hn::FixedTag<Lane, kSide> d;
    std::array<hn::Vec<decltype(d)>, kSide> rows;
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i) {
      rows[i] = hn::Load(d, reinterpret_cast<const Lane*>(from + i * stride));
    }
    // Each perfect shuffle rotates the bits of (row, column) by one.
#pragma GCC unroll 4
    for (int64_t bit = 1; bit < kSide; bit *= 2) {
      const auto before = rows;
#pragma GCC unroll 8
      for (int64_t i = 0; i < kSide / 2; ++i) {
        rows[2 * i] = hn::InterleaveLower(d, before[i], before[i + kSide / 2]);
        rows[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kSide / 2]);
      }
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i)
      hn::Store(rows[i], d, reinterpret_cast<Lane*>(to + i * stride));
#endif
  }
}

template <int64_t kBytes>
class Tile {
 public:
  static constexpr int64_t kRowBytes = kBytes == 1 ? 128 : 256;
  static constexpr int64_t kSide = kRowBytes / kBytes;

  // Takes `height` rows from `first_row` on, and of each the `columns` from `offset`.
  void Read(const Rows& rows, int64_t first_row, int64_t height, int64_t offset,
            const CopyAxis columns) {
    const int64_t width_bytes = columns.count * kBytes;
    for (int64_t row = 0; row < height; ++row) {
      const std::byte* from = rows.From(first_row + row) + offset;
      const std::byte* ahead = rows.From(first_row + row + kRowsAhead) + offset;
      std::byte* to = &cells_[row * kRowBytes];
      if (columns.list == nullptr && columns.byte_stride == kBytes) {
        PrefetchRun(ahead, width_bytes);
        CopyRun(from, to, width_bytes);
        continue;
      }
      for (int64_t i = 0; i < columns.count; ++i) {
        Prefetch(ahead, columns.ByteOffset(i));
        std::memcpy(to + i * kBytes, from + columns.ByteOffset(i), kBytes);
      }
    }
  }

  void WriteTransposed(int64_t height, int64_t width, std::byte* to, int64_t stride) const {
    constexpr int64_t kStep = kSquare<kBytes>;
    alignas(kCacheLineBytes) std::array<std::byte, kStep * kRowBytes> strip;
    for (int64_t column = 0; column < width; column += kStep) {
      for (int64_t row = 0; row < height; row += kStep) {
        TransposeSquare<kBytes>(&cells_[row * kRowBytes + column * kBytes], &strip[row * kBytes],
                                kRowBytes);
      }
      for (int64_t i = 0; i < std::min(kStep, width - column); ++i) {
        std::byte* run = to + (column + i) * stride;
        PrefetchRun(run, height * kBytes, kRowsAhead * stride);
        CopyRun(&strip[i * kRowBytes], run, height * kBytes);
      }
    }
  }

 private:
  static constexpr int64_t kRowsAhead = kPrefetchBytes / kRowBytes;

  static HWY_INLINE void PrefetchRun(const std::byte* run, int64_t bytes, int64_t distance = 0) {
    for (int64_t at = 0; at < bytes; at += kCacheLineBytes) Prefetch(run + at, distance);
    Prefetch(run + bytes - 1, distance);
  }

  static HWY_INLINE void CopyRun(const std::byte* from, std::byte* to, int64_t bytes) {
    if (bytes < kRowBytes) {
      std::memcpy(to, from, bytes);
      return;
    }
#pragma GCC unroll 4
    for (int64_t at = 0; at < kRowBytes; at += kCacheLineBytes) CopyLine(from + at, to + at);
  }

  // At the edges, whole squares include cells that were never read and are never written.
  alignas(kCacheLineBytes) std::array<std::byte, kSide * kRowBytes> cells_;
};

template <int64_t kBytes>
void TransposeElements(const Rows& rows) {
  constexpr int64_t kSide = Tile<kBytes>::kSide;
  Tile<kBytes> tile;
  for (int64_t column = 0; column < rows.columns.count; column += kSide) {
    CopyAxis columns = rows.columns;
    const int64_t offset = columns.Narrow(column, std::min(kSide, columns.count - column));
    for (int64_t row = 0; row < rows.count; row += kSide) {
      const int64_t height = std::min(kSide, rows.count - row);
      tile.Read(rows, row, height, offset, columns);
      tile.WriteTransposed(height, columns.count, rows.To(column) + row * kBytes, rows.out_stride);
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
