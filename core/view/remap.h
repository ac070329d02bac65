// The one change that indexing, transposing, padding and windows all make to a view: each old axis
// gets its position from the new axes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "tensorslice/view.h"

namespace tensorslice {

// One axis of a PadStep.
struct Padding {
  PadMode mode = PadMode::kConstant;
  int64_t before = 0;
  int fill_before = 0;
  int fill_after = 0;
};

// The position along one old axis is the sum of three parts. The sum is in range for every new
// element.
struct AxisMap {
  static constexpr int kNone = -1;

  int64_t start = 0;

  // `step` times the position along the new `axis`. With padding, that alone gives the position.
  int axis = kNone;
  int64_t step = 1;
  std::optional<Padding> padding;

  // An entry of an array, which counts from the end if negative. `strides` has one for each new
  // axis.
  const int64_t* positions = nullptr;
  PerAxis<int64_t> strides;
};

// Gives `view` the axes `shape`. `maps` has an entry for each present axis of the view. A loop is
// kept or cut wherever that gives the right addresses. The other loops become tables, one for each
// run of new axes that depend on each other.
absl::Status Remap(View& view, Shape shape, std::span<const AxisMap> maps, ReserveBytes reserve);

// Gives `view` other axes over the same elements.
absl::Status Reshape(View& view, Shape&& shape);

// These are Apply for some kinds of step.
absl::Status ApplyIndex(View& view, const IndexStep& step, ReserveBytes reserve);
absl::Status ApplyWindows(View& view, const WindowsStep& step, ReserveBytes reserve);
absl::Status ApplyReduce(View& view, const ReduceStep& step, ReserveBytes reserve);
absl::Status ApplyCoarsen(View& view, const CoarsenStep& step, ReserveBytes reserve);

// Counts a table against the view's limit, and reserves its memory.
absl::Status MakeRoomForTable(View& view, int64_t entries, ReserveBytes reserve);

// Returns a loop that only moves by `step`.
Loop PlainLoop(int64_t count, int64_t step);

// Gives `view` a table of `positions` along an axis of `length`, counted from the start of the
// axis.
const IndexList& AddTableOfPositions(View& view, std::span<const int64_t> positions,
                                     int64_t length);

}  // namespace tensorslice
