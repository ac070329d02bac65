#include "virtual_selections.h"

#include <algorithm>
#include <vector>

#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

using format::BlockRange;
using format::Selection;
using PartVisitor = absl::FunctionRef<absl::Status(const Selection&, const Selection&)>;

bool IsOneStretch(const BlockRange& range) {
  return range.positions.empty() && (range.count == 1 || range.block == range.stride);
}

// Returns how many positions a range picks. An unlimited one goes on to `length`.
int64_t CountOf(const BlockRange& range, int64_t length = 0) {
  if (!range.positions.empty()) return std::ssize(range.positions);
  if (!range.is_unlimited()) return CheckedMultiply(range.count, range.block).value_or(INT64_MAX);
  const int64_t room = std::max<int64_t>(length - range.start, 0);
  if (range.block == BlockRange::kUnlimited) return room;
  return room / range.stride * range.block + std::min(room % range.stride, range.block);
}

// Returns the longest even range that starts at the `first` of a range's positions, and has at most
// `most` of them.
BlockRange EvenPartOf(const BlockRange& range, int64_t first, int64_t most) {
  if (const std::vector<int64_t>& list = range.positions; !list.empty()) {
    int64_t length = 1;
    while (length < most && list[first + length] == list[first] + length) ++length;
    return {.start = list[first], .block = length};
  }
  if (IsOneStretch(range)) return {.start = range.start + first, .block = most};
  const int64_t within = first % range.block;
  const int64_t skipped = CheckedMultiply(first / range.block, range.stride).value_or(INT64_MAX);
  const int64_t start = range.start + within + std::min(skipped, INT64_MAX / 4);
  if (within > 0 || most < range.block)
    return {.start = start, .block = std::min(most, range.block - within)};
  return {start, range.stride, most / range.block, range.block};
}

// Cuts one axis of each side, whose `count` positions are paired in order, wherever either is
// uneven.
absl::Status CutAxis(const Selection& from, size_t from_axis, const Selection& to, size_t to_axis,
                     int64_t count, PartVisitor visit) {
  Selection from_part = from;
  Selection to_part = to;
  for (int64_t first = 0; first < count;) {
    int64_t length = count - first;
    do {
      from_part[from_axis] = EvenPartOf(from[from_axis], first, length);
      to_part[to_axis] = EvenPartOf(to[to_axis], first, length);
      length = std::min(CountOf(from_part[from_axis]), CountOf(to_part[to_axis]));
    } while (CountOf(from_part[from_axis]) != CountOf(to_part[to_axis]));
    TS_RETURN_IF_ERROR(visit(from_part, to_part));
    first += length;
  }
  return absl::OkStatus();
}

// Returns the axes along which more than one position is picked.
std::vector<size_t> LongAxesOf(const Selection& selection) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < selection.size(); ++axis) {
    if (CountOf(selection[axis]) > 1) axes.push_back(axis);
  }
  return axes;
}

absl::Status CutLists(const Selection& from, const Selection& to, PartVisitor visit) {
  const auto is_empty = [](const BlockRange& range) { return CountOf(range) == 0; };
  const auto is_list = [](const BlockRange& range) { return !range.positions.empty(); };
  if (std::ranges::any_of(to, is_empty)) return absl::OkStatus();
  if (std::ranges::none_of(from, is_list) && std::ranges::none_of(to, is_list))
    return visit(from, to);
  const std::vector<size_t> from_axes = LongAxesOf(from);
  const std::vector<size_t> to_axes = LongAxesOf(to);
  const bool are_alike = std::ranges::equal(
      from_axes, to_axes, [&](size_t a, size_t b) { return CountOf(from[a]) == CountOf(to[b]); });
  for (size_t i = 0; are_alike && i < to_axes.size(); ++i) {
    if (!is_list(from[from_axes[i]]) && !is_list(to[to_axes[i]])) continue;
    return CutAxis(from, from_axes[i], to, to_axes[i], CountOf(to[to_axes[i]]),
                   [&](const Selection& a, const Selection& b) { return CutLists(a, b, visit); });
  }
  return Error(
      ErrorReason::kUnsupportedType,
      "a list of its positions is mapped to another shape, which this server does not read");
}

}  // namespace

Selection AllOf(const Shape& shape) {
  Selection all;
  for (const int64_t length : shape) all.push_back({.block = length});
  return all;
}

absl::Status ForEachEvenPart(const Selection& from, const Selection& to, const Shape& source_shape,
                             PartVisitor visit) {
  const size_t from_axis = std::ranges::find_if(from, &BlockRange::is_unlimited) - from.begin();
  const size_t to_axis = std::ranges::find_if(to, &BlockRange::is_unlimited) - to.begin();
  if (from_axis == from.size() || to_axis == to.size() || from.size() != source_shape.size())
    return CutLists(from, to, visit);
  return CutAxis(from, from_axis, to, to_axis, CountOf(from[from_axis], source_shape[from_axis]),
                 [&](const Selection& a, const Selection& b) { return CutLists(a, b, visit); });
}

}  // namespace tensorslice::server
