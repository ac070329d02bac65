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
#include <numeric>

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

// Joins pieces of up to a vector into the aligned vectors of a row, and writes those that lie
// wholly within the pieces. It streams the row's whole lines, up to `streamed_bytes`.
class PieceStream {
 public:
  HWY_INLINE PieceStream(std::byte* row, int64_t streamed_bytes)
      : row_(row),
        lines_(WholeLinesOf(row, streamed_bytes)),
        filled_(reinterpret_cast<uintptr_t>(row) % kShuffleBytes),
        at_(-filled_) {}

  // `piece` has zeros after its first `bytes`.
  HWY_INLINE void Append(hn::Vec<ShuffleTag> piece, int64_t bytes) {
    pending_ = hn::Or(pending_, Shifted(piece, filled_));
    if (filled_ + bytes >= kShuffleBytes) {
      if (at_ >= lines_.begin && at_ < lines_.end) [[likely]] {
        StreamBytes(pending_, row_ + at_);
      } else if (at_ >= 0) {
        StoreBytes(pending_, row_ + at_);
      }
      at_ += kShuffleBytes;
      filled_ -= kShuffleBytes;
      pending_ = Shifted(piece, filled_);
    }
    filled_ += bytes;
  }

 private:
  // Moves each byte up by `places`, or down if that is negative, and brings in zeros.
  static HWY_INLINE hn::Vec<ShuffleTag> Shifted(hn::Vec<ShuffleTag> vector, int64_t places) {
    static constexpr auto kLookups = [] {
      std::array<uint8_t, 3 * kShuffleBytes> lookups{};
      lookups.fill(ShuffleTables::kZero);
      std::iota(&lookups[kShuffleBytes], &lookups[2 * kShuffleBytes], 0);
      return lookups;
    }();
    return hn::TableLookupBytesOr0(vector,
                                   hn::LoadU(ShuffleTag(), &kLookups[kShuffleBytes - places]));
  }

  std::byte* const row_;
  const ElementRange lines_;
  hn::Vec<ShuffleTag> pending_ = hn::Zero(ShuffleTag());
  int64_t filled_;  // Of the pending vector.
  int64_t at_;      // Its offset in the row.
};

// The arguments are copies, so that the compiler may keep them in registers across the stores.
template <int kLoads>
HWY_FLATTEN void ShuffleRows(const Rows rows, const ShufflePattern pattern) {
  constexpr int64_t kEdge = 2;  // So many pieces fill a vector, since each fills more than half.
  const int64_t from_step = pattern.cells_per_vector * rows.columns.byte_stride;
  const int64_t to_step = pattern.cells_per_vector * rows.cell_bytes;
  const int64_t last_cell = (rows.columns.count - 1) * rows.columns.byte_stride;
  const int64_t last_vector = rows.RowBytes() - kShuffleBytes;
  const int64_t pieces = last_vector / to_step + 1;
  const bool has_tail = pieces * to_step < rows.RowBytes();
  const Lookahead lookahead(pieces, from_step,
                            std::clamp(std::abs(from_step), to_step, kLoads * kCacheLineBytes));

  for (int64_t row = 0; row < rows.count; ++row) {
    const Lookahead::Distances distances = lookahead.ForRow(rows, row);
    const std::byte* from = rows.From(row);
    std::byte* to = rows.To(row);
    const auto for_each_piece = [&](auto write) HWY_ATTR {
      for (int64_t i = 0; i < pieces;) {
        const int64_t distance = distances.At(i);
        for (const int64_t end = distances.Until(i, pieces); i < end; ++i) {
          const std::byte* cell = from + i * from_step;
#pragma GCC unroll 8
          for (int load = 0; load < kLoads; ++load)
            Prefetch(cell, pattern.body.windows[load] + distance);
          write(ShuffleVector(pattern.body, kLoads, cell), to + i * to_step);
        }
      }
    };
    const auto store_edge = [&](int64_t first) HWY_ATTR {
      for (int64_t i = first; i < first + kEdge; ++i)
        StoreBytes(ShuffleVector(pattern.body, kLoads, from + i * from_step), to + i * to_step);
    };
    if (!rows.streams || pieces < kEdge) {
      for_each_piece([](auto piece, std::byte* place) HWY_ATTR {
        PrefetchOutput(place);
        StoreBytes(piece, place);
      });
    } else if (to_step == kShuffleBytes && reinterpret_cast<uintptr_t>(to) % kShuffleBytes == 0) {
      for_each_piece([](auto piece, std::byte* place) HWY_ATTR { StreamBytes(piece, place); });
    } else {
      PrefetchEdges(rows, row);
      store_edge(0);
      PieceStream stream(to, (pieces - kEdge) * to_step);
      for_each_piece([&](auto piece, std::byte* /*place*/)
                         HWY_ATTR { stream.Append(piece, to_step); });
      store_edge(pieces - kEdge);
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
    // The last vector may end in a further line.
    Prefetch(from + rows.RowBytes() - 1, distances.At(rows.RowBytes() - 1));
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
