// The two walks over a matrix, for any fold of folds-inl.h.
#if defined(TENSORSLICE_CPU_SUMMARY_ADD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORSLICE_CPU_SUMMARY_ADD_INL_H_
#undef TENSORSLICE_CPU_SUMMARY_ADD_INL_H_
#else
#define TENSORSLICE_CPU_SUMMARY_ADD_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "prefetch.h"
#include "summary/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tensorslice::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kPageBytes = 4096;
constexpr int64_t kAheadBytes = 512;  // Measured to be better here than a copy's kPrefetchBytes.

// Adds `kVectors` vectors of each row from `column` on, for as long as they fit. Returns the first
// column that is left.
template <typename Fold, size_t kVectors, typename Tag>
HWY_INLINE int64_t AddColumnsFrom(int64_t column, Tag d, const Matrix& matrix,
                                  const typename Fold::Total& totals) {
  using Vector = typename Fold::template Vector<Tag>;
  constexpr int64_t kWidth = sizeof(typename Fold::Stored);
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  constexpr int64_t kStep = kVectors * kLanes;
  // Several rows are on their way at once. Short ones are soon over, so the next ones are fetched.
  const int64_t ahead =
      matrix.columns * kWidth > kPageBytes ? kAheadBytes : matrix.rows * matrix.row_stride;
  for (; matrix.columns - column >= kStep; column += kStep) {
    std::array<Vector, kVectors> vectors;
#pragma GCC unroll 4
    for (size_t i = 0; i < kVectors; ++i) vectors[i].OpenColumns(d, totals, column + i * kLanes);
    for (int64_t row = 0; row < matrix.rows; ++row) {
      const std::byte* from = matrix.from + row * matrix.row_stride + column * kWidth;
      for (int64_t line = 0; line < kStep * kWidth; line += kCacheLineBytes)
        Prefetch(from, line + ahead);
#pragma GCC unroll 4
      for (size_t i = 0; i < kVectors; ++i) vectors[i].Add(d, totals, from + i * kLanes * kWidth);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < kVectors; ++i) vectors[i].CloseColumns(d, totals, column + i * kLanes);
  }
  return column;
}

template <typename Fold>
void AddColumns(const Matrix& matrix, const typename Fold::Total& given_totals) {
  constexpr int64_t kRowsAtOnce = 8;
  const typename Fold::Total totals = given_totals;
  const hn::ScalableTag<typename Fold::Lane> d;
  for (int64_t row = 0; row < matrix.rows; row += kRowsAtOnce) {
    const Matrix rows{matrix.from + row * matrix.row_stride,
                      std::min(kRowsAtOnce, matrix.rows - row), matrix.row_stride, matrix.columns};
    int64_t column = AddColumnsFrom<Fold, Fold::kVectors>(0, d, rows, totals);
    column = AddColumnsFrom<Fold, 1>(column, d, rows, totals);
    AddColumnsFrom<Fold, 1>(column, hn::CappedTag<typename Fold::Lane, 1>(), rows, totals);
  }
}

// Does the same for one row, whose elements all go to total `row`.
template <typename Fold, size_t kVectors, typename Tag>
HWY_INLINE int64_t AddRowFrom(int64_t column, Tag d, const Matrix& matrix, int64_t row,
                              const typename Fold::Total& totals) {
  using Vector = typename Fold::template Vector<Tag>;
  constexpr int64_t kWidth = sizeof(typename Fold::Stored);
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  constexpr int64_t kLine = kLanes == 1 ? 1 : std::max(kLanes, kCacheLineBytes / kWidth);
  if (matrix.columns - column < kLanes) return column;
  const std::byte* const from = matrix.from + row * matrix.row_stride;
  std::array<Vector, kVectors> vectors;
  vectors[0].OpenRow(d, totals, row, from, matrix.columns);
#pragma GCC unroll 4
  for (size_t i = 1; i < kVectors; ++i) vectors[i] = vectors[0];
  // Memory is quicker for several streams than for one, if each has pages of its own.
  const int64_t lines = (matrix.columns - column) / (kVectors * kLine);
  const bool has_streams = lines * kLine * kWidth >= 2 * kPageBytes;
  const int64_t spacing = has_streams ? lines * kLine : kLine;
  const int64_t ahead = has_streams ? matrix.columns * kWidth : kAheadBytes;
  for (int64_t round = 0; round < lines; ++round) {
    const int64_t at = column + round * (has_streams ? 1 : kVectors) * kLine;
#pragma GCC unroll 4
    for (size_t i = 0; i < kVectors; ++i) {
      const std::byte* const line = from + (at + i * spacing) * kWidth;
      Prefetch(line, ahead);
#pragma GCC unroll 8
      for (int64_t lane = 0; lane < kLine; lane += kLanes)
        vectors[i].Add(d, totals, line + lane * kWidth);
    }
  }
  column += kVectors * lines * kLine;
  for (; matrix.columns - column >= kLanes; column += kLanes)
    vectors[0].Add(d, totals, from + column * kWidth);
#pragma GCC unroll 4
  for (size_t i = 1; i < kVectors; ++i) vectors[0].Include(vectors[i]);
  vectors[0].CloseRow(d, totals, row);
  return column;
}

template <typename Fold>
void AddRows(const Matrix& given_matrix, const typename Fold::Total& given_totals) {
  const Matrix matrix = given_matrix;
  const typename Fold::Total totals = given_totals;
  const hn::ScalableTag<typename Fold::Lane> d;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    const int64_t column = AddRowFrom<Fold, Fold::kVectors>(0, d, matrix, row, totals);
    AddRowFrom<Fold, 1>(column, hn::CappedTag<typename Fold::Lane, 1>(), matrix, row, totals);
  }
}

}  // namespace tensorslice::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
