// Adds up pairs and fours of sums, as coarsening leaves them.
#if defined(TENSORSLICE_CPU_SUMMARY_NEIGHBOURS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_SUMMARY_NEIGHBOURS_INL_H_
#undef TENSORSLICE_CPU_SUMMARY_NEIGHBOURS_INL_H_
#else
#define TENSORSLICE_CPU_SUMMARY_NEIGHBOURS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>

#include "summary/add-inl.h"
#include "summary/folds-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorslice::cpu::HWY_NAMESPACE {

// Does the rows from `row` on, for as long as they fill a vector, and returns the first that is
// left.
template <int64_t kCount, typename Tag>
HWY_INLINE int64_t AddNeighboursFrom(int64_t row, Tag d, Matrix matrix, double* sums) {
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  for (; matrix.rows - row >= kLanes; row += kLanes) {
    const std::byte* const bytes = matrix.from + row * kCount * sizeof(double);
    std::array<double, kCount> aligned{};  // Only whole vectors may be loaded from any address.
    if constexpr (kLanes == 1) std::memcpy(aligned.data(), bytes, sizeof(aligned));
    const double* const from =
        kLanes == 1 ? aligned.data() : reinterpret_cast<const double*>(bytes);
    std::array<hn::Vec<Tag>, kCount> parts;
    if constexpr (kCount == 2) {
      hn::LoadInterleaved2(d, from, parts[0], parts[1]);
    } else {
      hn::LoadInterleaved4(d, from, parts[0], parts[2], parts[1], parts[3]);
      parts[0] = hn::Add(parts[0], parts[2]);
      parts[1] = hn::Add(parts[1], parts[3]);
    }
    hn::StoreU(hn::Add(hn::LoadU(d, sums + row), hn::Add(parts[0], parts[1])), d, sums + row);
  }
  return row;
}

template <int64_t kCount>
void AddNeighboursOf(const Matrix& matrix, double* sums) {
  const int64_t row = AddNeighboursFrom<kCount>(0, hn::ScalableTag<double>(), matrix, sums);
  AddNeighboursFrom<kCount>(row, hn::CappedTag<double, 1>(), matrix, sums);
}

inline void AddNeighbours(const Matrix& matrix, const Sums& totals) {
  if (matrix.columns == 2) return AddNeighboursOf<2>(matrix, totals.sums);
  if (matrix.columns == 4) return AddNeighboursOf<4>(matrix, totals.sums);
  AddRows<WideSum<double, false>>(matrix, totals);
}

}  // namespace tensorslice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
