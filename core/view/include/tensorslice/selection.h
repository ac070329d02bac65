// An index resolved against a shape: nothing is omitted, negative or out of range any more.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "tensorslice/index.h"
#include "tensorslice/layout.h"

namespace tensorslice {

// One axis of the result. Its position i lies `i * step` (or `list[i]`) from the origin along
// `source_axis`.
struct SelectedAxis {
  static constexpr int kNew = -1;  // The `source_axis` of an axis that NewAxis added.

  int64_t count = 1;
  int64_t step = 1;  // 1 whenever count < 2, so that step times a stride cannot overflow.
  int source_axis = kNew;
  bool uses_list = false;
};

struct Selection {
  PerAxis<int64_t> origin;     // The starting position along each axis of the source.
  PerAxis<SelectedAxis> axes;  // One for each axis of the result.
  IndexList list;              // The positions of the axis that `uses_list`, if there is one.

  Shape ResultShape() const;
};

// Applies NumPy's rules to `index` for a tensor of `shape`. Fails on an integer or list entry that
// is out of range, a zero step, more indices than axes, and a second ellipsis or list.
absl::StatusOr<Selection> Resolve(const Index& index, const Shape& shape);

}  // namespace tensorslice
