// The kernel for rows that are contiguous in the source.
#if defined(TENSORSLICE_CPU_RUNS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_RUNS_INL_H_
#undef TENSORSLICE_CPU_RUNS_INL_H_
#else
#define TENSORSLICE_CPU_RUNS_INL_H_
#endif

#include <hwy/highway.h>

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

// Copies each row a cache line at a time. The first and last lines may overlap their neighbours, so
// there is no remainder to handle.
inline void CopyRuns(const Rows& batch) {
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

}  // namespace tensorslice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
