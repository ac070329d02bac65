// Contiguous runs.
#if defined(TENSORSLICE_CPU_RUNS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_RUNS_INL_H_
#undef TENSORSLICE_CPU_RUNS_INL_H_
#else
#define TENSORSLICE_CPU_RUNS_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstring>

#include "kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tensorslice::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline const uint8_t* AsLanes(const std::byte* bytes) {
  return reinterpret_cast<const uint8_t*>(bytes);
}
inline uint8_t* AsLanes(std::byte* bytes) { return reinterpret_cast<uint8_t*>(bytes); }

inline void CopyRuns(const Rows& rows, Stores /*stores*/) {
  for (int64_t row = 0; row < rows.count; ++row) {
    std::memcpy(rows.To(row), rows.From(row), rows.RowBytes());
  }
}

}  // namespace tensorslice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
