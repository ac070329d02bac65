// The SIMD kernels of summaries, behind a header that is free of Highway's macros. Each adds the
// elements of a matrix to the totals of some results, and reads no other byte.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorslice/data_type.h"

namespace tensorslice::cpu {

// Rows whose elements lie side by side, at any alignment.
struct Matrix {
  const std::byte* from;
  int64_t rows;
  int64_t row_stride;
  int64_t columns;
};

// A kernel adds up at most so many elements of a row before it adds them to a total.
inline constexpr int64_t kMaxRowElements = 4096;

// Each kind of total is arrays with an entry for each result.
struct Sums {
  Sums From(int64_t first) const {
    return {sums + first, counts == nullptr ? nullptr : counts + first};
  }

  double* sums;
  double* counts;  // Only where NaN is skipped.
};

// Sums of the distances from a shift, which is the first element that is not NaN. So large values
// that differ by little lose nothing.
struct Moments {
  Moments From(int64_t first) const {
    return {shifts + first, sums + first, squares + first, counts + first};
  }

  double* shifts;
  double* sums;
  double* squares;
  double* counts;
};

// The elements whose key, (bits + bias) ^ flips as a signed number or a float, is the highest.
struct Extremes {
  Extremes From(int64_t first) const { return {values + first * width, width, bias, flips}; }

  std::byte* values;
  int width;
  int64_t bias;  // Only for 8-byte integers.
  uint64_t flips;
};

template <typename Total>
struct Adder {
  // Adds column i to total i, one row after another, so the size of a matrix changes no bit.
  void (*add_columns)(const Matrix& matrix, const Total& totals);

  // Adds row i, which has at most kMaxRowElements, to total i.
  void (*add_rows)(const Matrix& matrix, const Total& totals);
};

// The kernels of one instruction set. `skips_nan` must be false for integers.
struct SummaryKernels {
  // For float32, float64, and integers of up to 32 bits.
  Adder<Sums> (*sums)(DataType type, bool skips_nan);

  // For float32 and float64.
  Adder<Moments> (*moments)(DataType type, bool skips_nan);

  // For those two, and any integer.
  Adder<Extremes> (*extremes)(DataType type, bool skips_nan);

  // Does what add_rows does for float64 rows that follow each other, and is quicker if they have 2
  // or 4 elements.
  void (*add_neighbours)(const Matrix& matrix, const Sums& totals);

  // Writes `count` sums as a real `type`, each divided by its count, or else by `divisor`. For an
  // integer type, ties round to even. The sums may be overwritten.
  void (*divide)(const Sums& totals, double divisor, int64_t count, DataType type, std::byte* out);
};

const SummaryKernels& BestSummaryKernels();

}  // namespace tensorslice::cpu
