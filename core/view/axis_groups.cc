#include "axis_groups.h"

#include <algorithm>
#include <utility>

#include "remap.h"
#include "tensorslice/internal/checked.h"

namespace tensorslice {
namespace {

bool IsPlain(const Loop& loop) {
  return loop.segments.size() == 1 && loop.segments[0].list == nullptr &&
         loop.segments[0].fill == 0 && loop.segments[0].offset == 0;
}

// Returns the loops innermost first, with each one that continues its inner neighbour merged.
std::vector<Loop> TakeMergedLoops(View& view) {
  std::vector<Loop> merged;
  merged.reserve(view.loops.size());
  for (; !view.loops.empty(); view.loops.pop_back()) {
    Loop& outer = view.loops.back();
    Segment* inner =
        !merged.empty() && IsPlain(merged.back()) ? merged.back().segments.data() : nullptr;
    if (inner != nullptr && IsPlain(outer) &&
        outer.segments[0].step == CheckedMultiply(inner->count, inner->step)) {
      inner->count *= outer.count();
    } else {
      merged.push_back(std::move(outer));
    }
  }
  return merged;
}

}  // namespace

const Segment& Loop::SegmentAt(int64_t position) const {
  return *(std::ranges::upper_bound(segments, position, {}, &Segment::first) - 1);
}

Loop PlainLoop(int64_t count, int64_t step) {
  return count == 0 ? Loop{} : Loop{{Segment{.count = count, .step = step}}};
}

bool AxisGroup::IsLinear() const {
  return end_axis == first_axis + 1 && loops.size() == 1 && IsPlain(loops[0]);
}

Place AxisGroup::PlaceOf(int64_t element) const {
  Place place;
  for (size_t i = loops.size(); i-- > 0; element /= loops[i].count()) {
    const int64_t position = element % loops[i].count();
    const Segment& segment = loops[i].SegmentAt(position);
    place = {place.offset + segment.OffsetAt(position - segment.first),
             std::max(place.fill, segment.fill)};
  }
  return place;
}

std::vector<AxisGroup> TakeAxisGroups(View& view) {
  const Shape& shape = view.result.shape();
  std::vector<Loop> loops = TakeMergedLoops(view);
  std::vector<AxisGroup> groups;
  groups.reserve(shape.size());
  for (int axis = 0; axis < view.result.rank();) {
    AxisGroup& group = groups.emplace_back(AxisGroup{axis});
    int64_t in_axes = shape[axis++];
    // An empty view reads nothing, so any loops will do.
    if (view.result.element_count() == 0)
      group.loops.push_back(PlainLoop(std::exchange(in_axes, 1), 0));
    for (int64_t in_loops = 1; in_loops != in_axes;) {
      if (in_loops > in_axes) {
        in_axes *= shape[axis++];
        continue;
      }
      const int64_t wanted = in_axes / in_loops;
      const int64_t count = loops.back().count();
      if (in_axes % in_loops == 0 && count > wanted && count % wanted == 0 &&
          IsPlain(loops.back())) {
        Segment& rest = loops.back().segments[0];
        rest.count = count / wanted;
        group.loops.push_back(PlainLoop(wanted, rest.step * rest.count));
      } else {
        group.loops.push_back(std::move(loops.back()));
        loops.pop_back();
      }
      in_loops *= group.loops.back().count();
    }
    group.end_axis = axis;
  }
  return groups;
}

}  // namespace tensorslice
