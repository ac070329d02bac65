// The kernel for rows that are contiguous in the source.
#if defined(TENSORSLICE_CPU_RUNS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_RUNS_INL_H_
#undef TENSORSLICE_CPU_RUNS_INL_H_
#else
#define TENSORSLICE_CPU_RUNS_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "kernels.h"
#include "prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace tensorslice::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline const uint8_t* AsLanes(const std::byte* bytes) {
  return reinterpret_cast<const uint8_t*>(bytes);
}
inline uint8_t* AsLanes(std::byte* bytes) { return reinterpret_cast<uint8_t*>(bytes); }

// Stores `vector` at any alignment, and returns its size.
template <typename Vector>
HWY_INLINE size_t StoreBytes(Vector vector, std::byte* to) {
#if HWY_TARGET == HWY_SCALAR
  const auto lane = hn::GetLane(vector);
  std::memcpy(to, &lane, sizeof(lane));
  return sizeof(lane);
#else
  using Tag = hn::DFromV<Vector>;
  const hn::Repartition<uint8_t, Tag> d;
  hn::StoreU(hn::BitCast(d, vector), d, AsLanes(to));
  return hn::Lanes(d);
#endif
}

HWY_INLINE void CopyLine(const std::byte* from, std::byte* to) {
#if HWY_TARGET == HWY_SCALAR
  std::memcpy(to, from, kCacheLineBytes);
#else
  const hn::CappedTag<uint8_t, kCacheLineBytes> d;
#pragma GCC unroll 4
  for (size_t i = 0; i < kCacheLineBytes; i += hn::Lanes(d)) {
    hn::StoreU(hn::LoadU(d, AsLanes(from + i)), d, AsLanes(to + i));
  }
#endif
}

// Streams `vector` to a multiple of its size, if it is large enough for that, and returns its size.
template <typename Vector>
HWY_INLINE size_t StreamBytes(Vector vector, std::byte* to) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (const hn::Repartition<uint8_t, hn::DFromV<Vector>> d;
                hn::MaxLanes(decltype(d)()) >= 16) {
    hn::Stream(hn::BitCast(d, vector), d, AsLanes(to));
    return hn::Lanes(d);
  }
#endif
  return StoreBytes(vector, to);
}

HWY_INLINE void StreamLine(const std::byte* from, std::byte* to) {
  const hn::CappedTag<uint8_t, kCacheLineBytes> d;
#pragma GCC unroll 4
  for (size_t i = 0; i < kCacheLineBytes; i += hn::Lanes(d))
    StreamBytes(hn::LoadU(d, AsLanes(from + i)), to + i);
}

// Returns the offsets between which a row of `bytes` at `to` has whole cache lines.
HWY_INLINE ElementRange WholeLinesOf(const std::byte* to, int64_t bytes) {
  const int64_t head = std::min<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLineBytes, bytes);
  return {head, bytes - (bytes - head) % kCacheLineBytes};
}

// The lines that a row shares with its neighbours are written as usual.
inline void StreamRuns(const Rows rows) {
  const int64_t bytes = rows.RowBytes();
  const Lookahead lookahead(bytes, 1, 1);
  for (int64_t row = 0; row < rows.count; ++row) {
    const Lookahead::Distances distances = lookahead.ForRow(rows, row);
    const std::byte* from = rows.From(row);
    std::byte* to = rows.To(row);
    const auto [begin, end] = WholeLinesOf(to, bytes);
    if (begin > 0 || end < bytes) PrefetchEdges(rows, row);
    if (begin > 0) std::memcpy(to, from, begin);
    for (int64_t at = begin; at < end; at += kCacheLineBytes) {
      Prefetch(from + at, distances.At(at));
      StreamLine(from + at, to + at);
    }
    Prefetch(from + bytes - 1, distances.At(bytes - 1));
    if (end < bytes) std::memcpy(to + end, from + end, bytes - end);
  }
}

// Copies each row a cache line at a time. The first and last lines may overlap their neighbours, so
// there is no remainder to handle.
inline void CopyRuns(const Rows& batch) {
  if (batch.streams) return StreamRuns(batch);
  const Rows rows = batch;  // A local copy can stay in registers across the stores.
  const int64_t bytes = rows.RowBytes();
  const int64_t last_line = bytes - kCacheLineBytes;
  const Lookahead lookahead(bytes, 1, 1);

  // Aligning the stores costs a line, and a loop count that varies from row to row.
  const uintptr_t alignment_mask = bytes >= 8 * kCacheLineBytes ? kCacheLineBytes - 1 : 0;
  for (int64_t row = 0; row < rows.count; ++row) {
    const Lookahead::Distances distances = lookahead.ForRow(rows, row);
    const std::byte* from = rows.From(row);
    std::byte* to = rows.To(row);
    const auto copy_line = [&](int64_t at) HWY_ATTR {
      Prefetch(from + at, distances.At(at));
      PrefetchOutput(to + at);
      CopyLine(from + at, to + at);
    };
    copy_line(0);
    const auto misalignment =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(to) & alignment_mask);
    for (int64_t at = kCacheLineBytes - misalignment; at < last_line; at += kCacheLineBytes) {
      copy_line(at);
    }
    copy_line(last_line);
    Prefetch(from + bytes - 1, distances.At(bytes - 1));
  }
}

#if HWY_TARGET != HWY_SCALAR

// Writes a row of `bytes`, which is at least a vector, from the vectors that `make` returns for an
// offset. It is asked only for multiples of `unit`, and vectors may overlap.
template <typename Make>
HWY_INLINE void WriteVectors(std::byte* to, int64_t bytes, int64_t unit, bool streams, Make make) {
  constexpr int64_t kVectorBytes =
      hn::MaxLanes(hn::Repartition<uint8_t, hn::DFromV<decltype(make(0))>>());
  const auto store = [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t next = begin; next < end; next += kVectorBytes) {
      const int64_t at = std::min(next, bytes - kVectorBytes);
      if (!streams) PrefetchOutput(to + at);
      StoreBytes(make(at), to + at);
    }
  };
  ElementRange lines = streams ? WholeLinesOf(to, bytes) : ElementRange{};
  if (lines.begin % unit != 0) lines = {};
  store(0, lines.begin);
  for (int64_t at = lines.begin; at < lines.end; at += kVectorBytes) StreamBytes(make(at), to + at);
  store(lines.end, bytes);
}

#endif

inline void FinishStreaming() { hwy::FlushStream(); }

}  // namespace tensorslice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
