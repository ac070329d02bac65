// A *seam* is a place in a result where a read may end with no waste: what comes after it needs
// other bytes of the source than what comes before.
//
// The outermost loop has a seam wherever it enters another cell, if it never returns to one and
// no other loop moves along its axes. Where each of its positions has cells of its own, the same
// goes for the next loop.
#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "reader/join.h"
#include "reader/source.h"
#include "summary_reader.h"

namespace tensorslice {
namespace {

class SeamFinder {
 public:
  SeamFinder(const Grid& grid, const View& view)
      : grid_(grid), loops_(view.loops), origin_(view.origin), is_all_fill_(view.fill != 0) {
    for (const Loop& loop : loops_) {
      const auto real = std::ranges::find(loop.segments, 0, &Segment::fill);
      is_all_fill_ |= real == loop.segments.end();
      first_offsets_.push_back(is_all_fill_ ? 0 : real->OffsetAt(0));
      origin_ += first_offsets_.back();
    }
    if (is_all_fill_) return;
    uint32_t moved = 0;
    uint32_t shared = 0;
    for (size_t level = 0; level < loops_.size(); ++level) {
      shared |= moved & axes_.emplace_back(AxesOf(level));
      moved |= axes_.back();
    }
    while (depth_ < loops_.size() && axes_[depth_] != 0 && (axes_[depth_] & shared) == 0 &&
           NeverReturns(depth_))
      ++depth_;
  }

  // Returns the first seam from `element` on, among the `elements` of the loops from `level` on.
  int64_t Next(size_t level, int64_t element, int64_t elements) const {
    if (is_all_fill_ || element == 0) return element;
    if (level == depth_) return elements;
    const int64_t row = elements / loops_[level].count();
    const Segment& segment = loops_[level].SegmentAt(element / row);
    if (segment.fill != 0) return element;
    const int64_t at = element / row - segment.first;
    const Coordinates cell = CellAt(level, segment, at);
    const auto is_same = [&](int64_t i) { return CellAt(level, segment, i) == cell; };
    const bool is_first = at == 0 || !is_same(at - 1);
    if (is_first && element % row == 0) return element;
    int64_t end = at + 1;
    for (int64_t other = segment.count; end < other;) {
      const int64_t middle = end + (other - end) / 2;
      is_same(middle) ? end = middle + 1 : other = middle;
    }
    if (is_first && end == at + 1)
      return element - element % row + Next(level + 1, element % row, row);
    return (segment.first + end) * row;
  }

 private:
  Coordinates CoordinatesAt(size_t level, const Segment& segment, int64_t i) const {
    return grid_.CoordinatesOf(origin_ - first_offsets_[level] + segment.OffsetAt(i));
  }

  // A loop that runs on from row to row leaves cells for good only along its outermost axis.
  Coordinates CellAt(size_t level, const Segment& segment, int64_t i) const {
    Coordinates position = CoordinatesAt(level, segment, i);
    if (segment.list == nullptr) position.resize(std::countr_zero(axes_[level]) + 1);
    for (size_t axis = 0; axis < position.size(); ++axis)
      position[axis] /= grid_.cell_shape()[axis];
    return position;
  }

  uint32_t AxesOf(size_t level) const {
    const Coordinates first = grid_.CoordinatesOf(origin_);
    uint32_t axes = 0;
    for (const Segment& segment : loops_[level].segments) {
      if (segment.fill != 0) continue;
      const auto include = [&](int64_t i) {
        const Coordinates at = CoordinatesAt(level, segment, i);
        for (size_t axis = 0; axis < at.size(); ++axis)
          axes |= at[axis] != first[axis] ? 1U << axis : 0;
      };
      const int64_t telling =
          segment.list != nullptr ? segment.count : std::min<int64_t>(segment.count, 2);
      for (int64_t i = 0; i < telling; ++i) include(i);
      include(segment.count - 1);
    }
    return axes;
  }

  // A table must be sorted by cell, in either direction.
  bool NeverReturns(size_t level) const {
    bool rises = false;
    bool falls = false;
    Coordinates last;
    for (const Segment& segment : loops_[level].segments) {
      for (int64_t i = 0; segment.list != nullptr && i < segment.count && !(rises && falls); ++i) {
        Coordinates cell = CellAt(level, segment, i);
        rises |= !last.empty() && last < cell;
        falls |= !last.empty() && cell < last;
        last = std::move(cell);
      }
    }
    return !rises || !falls;
  }

  const Grid& grid_;
  const std::span<const Loop> loops_;
  int64_t origin_;                  // The first element that is no padding.
  PerAxis<int64_t> first_offsets_;  // What each loop adds to the origin.
  PerAxis<uint32_t> axes_;          // For each loop, a bit for each axis that it moves along.
  bool is_all_fill_;
  size_t depth_ = 0;  // This many loops can have seams.
};

// `view` reads the elements of `grid` by their numbers.
std::vector<int64_t> SeamsBetweenCells(const Grid& grid, const View& view, int64_t spacing) {
  std::vector<int64_t> seams;
  const int64_t elements = view.result.scalar_count();
  const SeamFinder finder(grid, view);
  for (int64_t last = 0; elements - last > spacing;) {
    last = finder.Next(0, last + spacing, elements);
    if (last < elements) seams.push_back(last);
  }
  return seams;
}

// Chunks start anew in each member, so some may lie across these seams, and are then needed twice.
std::vector<int64_t> SeamsOfJoin(const Join& join, const View& view, int64_t spacing) {
  const Shape& shape = join.grid().shape();
  const Shape& chunk = join.needs().chunk_shape;
  const Shape ones(shape.size(), 1);
  Shape cell = ones;
  const size_t rank = shape.size() - (view.result.text_length() > 1 ? 1 : 0);
  for (size_t i = 1; i <= std::min(rank, chunk.size()); ++i)
    cell[rank - i] = chunk[chunk.size() - i];
  return SeamsBetweenCells(*Grid::Make(shape, cell, ones, ones), view, spacing);
}

// Returns the ends of whole rows, of the highest rank that fits `spacing`.
std::vector<int64_t> SeamsBetweenRows(const StridedCopy& outline, int64_t spacing) {
  int64_t row = 1;
  for (const CopyAxis& axis : std::views::reverse(outline.axes)) {
    if (axis.count == 0 || axis.count > spacing / row) break;
    row *= axis.count;
  }
  const int64_t band = (spacing + row - 1) / row * row;
  std::vector<int64_t> seams;
  for (int64_t at = 0; outline.ElementCount() - at > band;) seams.push_back(at += band);
  return seams;
}

}  // namespace

// A disk can be read several times over at less cost than a result can be spooled.
std::vector<int64_t> Source::SeamsOf(const Plan& plan, int64_t spacing) const {
  if (plan.result().scalar_count() <= spacing) return {};
  if (plan.summary_input() != nullptr) return SeamsOfSummary(*this, plan, spacing);
  if (join_ != nullptr) return SeamsOfJoin(*join_, *plan.view(), spacing);
  if (chunked_ != nullptr) return SeamsBetweenCells(*grid_, *plan.view(), spacing);
  if (!is_resident() && (is_far() || file_->is_sequential()) && IsScattered(plan, spacing))
    return {};
  return SeamsBetweenRows(plan.outline(), spacing);
}

}  // namespace tensorslice
