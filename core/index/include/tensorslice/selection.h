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
  static constexpr int kNew = -1;

  int64_t count = 1;
  int64_t step = 1;  // 1 whenever count < 2, so that step times a stride cannot overflow.
  int source_axis = kNew;
  bool uses_list = false;
};

struct Selection {
  PerAxis<int64_t> origin;     // For each axis of the source.
  PerAxis<SelectedAxis> axes;  // For each axis of the result.
  IndexList list;

  Shape ResultShape() const;
};

// Applies NumPy's rules.
absl::StatusOr<Selection> Resolve(const Index& index, const Shape& shape);

}  // namespace tensorslice
