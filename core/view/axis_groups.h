#pragma once

#include <cstdint>
#include <vector>

#include "tensorslice/view.h"

namespace tensorslice {

// Where one position of some loops leads.
struct Place {
  int64_t offset = 0;
  int fill = 0;
};

// Consecutive axes of a view, and the loops that run through just their elements.
struct AxisGroup {
  int first_axis = 0;
  int end_axis = 0;
  absl::InlinedVector<Loop, 1> loops;

  // Returns whether the group is one axis whose offsets are in proportion to its positions.
  bool IsLinear() const;

  // `element` counts in row-major order.
  Place PlaceOf(int64_t element) const;
};

// Takes the loops of `view`, and sorts them into as many groups as possible, splitting plain loops.
std::vector<AxisGroup> TakeAxisGroups(View& view);

}  // namespace tensorslice
