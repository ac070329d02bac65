// Highway compiles this file, and with it the -inl.h files, once for each instruction set.
#include "kernels.h"

// Byte look-ups and transposition want vectors of a known size, and the later AVX-512 sets would
// only compile the same code again.
#include <hwy/detect_compiler_arch.h>
#if HWY_ARCH_X86
#define HWY_DISABLED_TARGETS (HWY_AVX3 - 1)
#else
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#endif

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
