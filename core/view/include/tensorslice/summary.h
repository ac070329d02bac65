// The one form of every reduction and coarsening: an array of *results*, each made from one
// *window* of a view. Along an axis, a window has one position if the axis is kept, all if it is
// reduced, and some if it is coarsened.
#pragma once

#include <cstdint>

#include "tensorslice/view.h"

namespace tensorslice {

inline constexpr int64_t kMaxElementsOfAMode = int64_t{1} << 18U;

struct Summary {
  // Returns the position along each axis of the result that has this address.
  PerAxis<int64_t> CoordinatesOf(int64_t address) const;

  int64_t ResultCount() const;

  // Returns how many elements of the input `results` of the results are made from, at most.
  int64_t InputElementsOf(int64_t results) const;

  // The steps before the summary, with the axes in the order of the source's memory. The members
  // below have that order too.
  View input;
  PerAxis<int64_t> input_steps;  // What a position mostly adds to an address of the source.
  bool is_input_linear = false;  // Whether those steps, from the input's origin, are all there is.

  Statistic statistic = Statistic::kSum;
  bool skips_nan = false;
  double ddof = 0;
  DataType type = DataType::kFloat64;  // Of the results.

  Shape window;
  Shape shape;  // Of the results.

  // What a step along each axis adds to a result's address. Rows lie so far apart that no loop of
  // a view runs on from one into the next.
  PerAxis<int64_t> pitches;
};

}  // namespace tensorslice
