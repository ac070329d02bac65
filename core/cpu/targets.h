// Chooses the instruction sets that kernels are compiled for. Include it before Highway.
#pragma once

#include <hwy/detect_compiler_arch.h>

// Byte look-ups and transposition want vectors of a known size, and the later AVX-512 sets would
// only compile the same code again.
#if HWY_ARCH_X86
#define HWY_DISABLED_TARGETS (HWY_AVX3 - 1)
#else
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#endif
