// Kernels that permute bytes by table look-up.
#if defined(TENSORSLICE_CPU_SHUFFLE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_SHUFFLE_INL_H_
#undef TENSORSLICE_CPU_SHUFFLE_INL_H_
#else
#define TENSORSLICE_CPU_SHUFFLE_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "kernels.h"
#include "prefetch.h"
#include "runs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorslice::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR

using ShuffleTag = hn::FixedTag<uint8_t, kShuffleBytes>;

HWY_INLINE auto ShuffleVector(const ShuffleTables& tables, int loads, const std::byte* cell) {
  const ShuffleTag d;
  auto result = hn::Zero(d);
#pragma GCC unroll 8
  for (int i = 0; i < loads; ++i) {
    const auto window = hn::LoadU(d, AsLanes(cell + tables.windows[i]));
    const auto lookup = hn::LoadU(d, tables.lookups[i].data());
    result = hn::Or(result, hn::TableLookupBytesOr0(window, lookup));
  }
  return result;
}

// The arguments are copies, so that the compiler may keep them in registers across the stores.
template <int kLoads>
void ShuffleRows(const Rows rows, const ShufflePattern pattern) {
  const int64_t from_step = pattern.cells_per_vector * rows.columns.byte_stride;
  const int64_t to_step = pattern.cells_per_vector * rows.cell_bytes;
  const int64_t last_cell = (rows.columns.count - 1) * rows.columns.byte_stride;
  const int64_t last_vector = rows.RowBytes() - kShuffleBytes;
  const int64_t vectors = last_vector / to_step + 1;
  const bool has_tail = vectors * to_step < rows.RowBytes();
  const Lookahead lookahead(vectors, from_step,
                            std::clamp(std::abs(from_step), to_step, kLoads * kCacheLineBytes));

  for (int64_t row = 0; row < rows.count; ++row) {
    const Lookahead::Distances distances = lookahead.ForRow(rows, row);
    const std::byte* from = rows.From(row);
    std::byte* to = rows.To(row);
    const bool streams = rows.streams && to_step == kShuffleBytes &&
                         reinterpret_cast<uintptr_t>(to) % kShuffleBytes == 0;
    for (int64_t i = 0; i < vectors;) {
      const int64_t distance = distances.At(i);
      for (const int64_t end = distances.Until(i, vectors); i < end; ++i) {
        const std::byte* cell = from + i * from_step;
#pragma GCC unroll 8
        for (int load = 0; load < kLoads; ++load) {
          Prefetch(cell, pattern.body.windows[load] + distance);
        }
        const auto vector = ShuffleVector(pattern.body, kLoads, cell);
        if (streams) {
          StreamBytes(vector, to + i * to_step);
        } else {
          PrefetchOutput(to + i * to_step);
          StoreBytes(vector, to + i * to_step);
        }
      }
    }
    if (has_tail) {
      StoreBytes(ShuffleVector(pattern.tail, pattern.tail.loads, from + last_cell),
                 to + last_vector);
    }
  }
}

inline void Shuffle(const Rows& rows, const ShufflePattern& pattern) {
  static constexpr std::array kByLoads = {ShuffleRows<1>, ShuffleRows<2>, ShuffleRows<3>,
                                          ShuffleRows<4>, ShuffleRows<5>, ShuffleRows<6>,
                                          ShuffleRows<7>, ShuffleRows<8>};
  static_assert(kByLoads.size() == kMaxShuffleLoads);
  kByLoads[pattern.body.loads - 1](rows, pattern);
}

// Returns the look-up that gives byte i of each block from its byte i ^ `mask`.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> MirroringLookup(Tag d, int64_t mask) {
  const auto in_block = hn::And(hn::Iota(d, 0), hn::Set(d, kShuffleBytes - 1));
  return hn::Xor(in_block, hn::Set(d, static_cast<uint8_t>(mask)));
}

inline void SwapRuns(const Rows& batch, int group_bytes) {
  const Rows rows = batch;
  const hn::CappedTag<uint8_t, kCacheLineBytes> d;
  const auto lookup = MirroringLookup(d, group_bytes - 1);
  const Lookahead lookahead(rows.RowBytes(), 1, 1);
  for (int64_t row = 0; row < rows.count; ++row) {
    const Lookahead::Distances distances = lookahead.ForRow(rows, row);
    const std::byte* from = rows.From(row);
    WriteVectors(rows.To(row), rows.RowBytes(), group_bytes, rows.streams,
                 [&](int64_t at) HWY_ATTR {
                   Prefetch(from + at, distances.At(at));
                   return hn::TableLookupBytes(hn::LoadU(d, AsLanes(from + at)), lookup);
                 });
  }
}

// Unlike other shuffles, a reversal can use vectors of any width.
inline void Reverse(const Rows& batch) {
  const Rows rows = batch;
  const hn::CappedTag<uint8_t, kCacheLineBytes> d;
  const auto vector_bytes = static_cast<int64_t>(hn::Lanes(d));
  const auto lookup = MirroringLookup(d, kShuffleBytes - rows.cell_bytes);
  const int64_t bytes = rows.RowBytes();
  const Lookahead lookahead(bytes, -1, 1);
  for (int64_t row = 0; row < rows.count; ++row) {
    const Lookahead::Distances distances = lookahead.ForRow(rows, row);
    const std::byte* from = rows.From(row) + rows.cell_bytes - vector_bytes;
    WriteVectors(rows.To(row), bytes, rows.cell_bytes, rows.streams, [&](int64_t at) HWY_ATTR {
      Prefetch(from - at, distances.At(at));
      return hn::ReverseBlocks(d, hn::TableLookupBytes(hn::LoadU(d, AsLanes(from - at)), lookup));
    });
  }
}

#endif

inline void SwapBytes(std::span<std::byte> bytes, int group_bytes) {
  size_t done = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<uint8_t> d;
  const auto lookup = MirroringLookup(d, group_bytes - 1);
  for (; done + hn::Lanes(d) <= bytes.size(); done += hn::Lanes(d)) {
    uint8_t* at = AsLanes(&bytes[done]);
    hn::StoreU(hn::TableLookupBytes(hn::LoadU(d, at), lookup), d, at);
  }
#endif
  for (; done < bytes.size(); done += group_bytes) {
    std::ranges::reverse(bytes.subspan(done, group_bytes));
  }
}

}  // namespace tensorslice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
