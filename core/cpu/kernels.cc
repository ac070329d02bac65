// Highway compiles this file, and with it the -inl.h files, once for each instruction set.
#include "kernels.h"

#include "targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// The other -inl.h files use what this one defines, so it comes first.
#include "runs-inl.h"

#include "cast-inl.h"
#include "decode-inl.h"
#include "range-inl.h"
#include "shuffle-inl.h"
#include "transpose-inl.h"

namespace tensorslice::cpu::HWY_NAMESPACE {

const Kernels* TargetKernels() {
  static const Kernels kKernels = {
      .instruction_set = hwy::TargetName(HWY_TARGET),
      .copy_runs = CopyRuns,
      .finish_streaming = FinishStreaming,
#if HWY_TARGET != HWY_SCALAR
      .shuffle = Shuffle,
      .reverse = Reverse,
      .swap_runs = SwapRuns,
#endif
      .cast_runs = CastRuns,
      .decode_runs = DecodeRuns,
      .transpose = Transpose,
      .swap_bytes = SwapBytes,
      .fill = Fill,
  };
  return &kKernels;
}

}  // namespace tensorslice::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace tensorslice::cpu {

HWY_EXPORT(TargetKernels);

const Kernels& BestKernels() { return *HWY_DYNAMIC_DISPATCH(TargetKernels)(); }

}  // namespace tensorslice::cpu
#endif
