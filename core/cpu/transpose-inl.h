// Transposition, for column-major sources.
#if defined(TENSORSLICE_CPU_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_TRANSPOSE_INL_H_
#undef TENSORSLICE_CPU_TRANSPOSE_INL_H_
#else
#define TENSORSLICE_CPU_TRANSPOSE_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "kernels.h"
#include "runs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorslice::cpu::HWY_NAMESPACE {

template <int64_t kBytes>
void TransposeElements(const Rows rows) {
  for (int64_t column = 0; column < rows.columns.count; ++column) {
    const int64_t offset = rows.columns.ByteOffset(column);
    for (int64_t row = 0; row < rows.count; ++row) {
      std::memcpy(rows.To(column) + row * kBytes, rows.From(row) + offset, kBytes);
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
