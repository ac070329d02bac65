// What kernels run: nested loops that read a source and write a dense output. A copy knows
// element widths, never types.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "tensorslice/layout.h"

namespace tensorslice {

// Positions [begin, end) of a result, counted in elements in row-major order.
struct ElementRange {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// One loop of a copy, which visits `count` positions that are `byte_stride` apart in the source.
struct CopyAxis {
  int64_t count = 1;
  int64_t byte_stride = 0;
  const int64_t* list = nullptr;  // If set, `count` positions that stand in for 0, 1, 2, ...

  int64_t ByteOffset(int64_t i) const { return (list != nullptr ? list[i] : i) * byte_stride; }

  // Keeps `kept` positions from `first` on. Returns what to add to the loops' base offset.
  [[nodiscard]] int64_t Narrow(int64_t first, int64_t kept) {
    count = kept;
    if (list == nullptr) return first * byte_stride;
    list += first;
    return 0;
  }
};

// Output element (i, j, ...) is read at `byte_offset + axes[0].ByteOffset(i) + ...`. A list is
// borrowed from the plan that the copy came from.
struct StridedCopy {
  int element_bytes = 1;
  int swap_bytes = 1;  // Each group of this many bytes is reversed on the way.
  int64_t byte_offset = 0;
  PerAxis<CopyAxis> axes;  // Outermost first.

  // Adds an innermost axis, in the simplest equal form: an axis of one position vanishes, and one
  // that its outer neighbour continues is merged with it.
  void AppendAxis(const CopyAxis& axis);

  int64_t ElementCount() const;

  // Cuts `range` into boxes, each a whole copy of its own, and visits them in order. There are at
  // most two for each axis. This is why back ends need to know nothing of ranges.
  void ForEachBox(ElementRange range, absl::FunctionRef<void(const StridedCopy&)> visit) const;

  // Returns text such as "4-byte elements at 96: 8 x 1024, 3 x -4".
  std::string ToString() const;
};

}  // namespace tensorslice
