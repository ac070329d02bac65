#include "tensorslice/selection.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {
namespace {

using enum ErrorReason;

// What has to be known about the whole index before any one term can be resolved.
struct IndexSummary {
  int64_t axes_named = 0;  // How many of the source's axes the terms consume.
  // NumPy puts a list's axis first if other terms separate the list from an integer.
  bool list_goes_first = false;
};

absl::StatusOr<IndexSummary> Summarize(const Index& index, int64_t rank) {
  int64_t ellipses = 0;
  int64_t new_axes = 0;
  int64_t lists = 0;
  int64_t advanced_groups = 0;  // Runs of adjacent integers and lists.
  bool in_group = false;
  for (const IndexTerm& term : index) {
    const bool is_list = std::holds_alternative<IndexList>(term);
    const bool advanced = is_list || std::holds_alternative<int64_t>(term);
    if (std::holds_alternative<Ellipsis>(term)) ++ellipses;
    if (std::holds_alternative<NewAxis>(term)) ++new_axes;
    if (is_list) ++lists;
    if (advanced && !in_group) ++advanced_groups;
    in_group = advanced;
  }
  const int64_t axes_named = std::ssize(index) - ellipses - new_axes;
  if (ellipses > 1) {
    return Error(kInvalidIndex, "an index may have one ellipsis (...), not %d", ellipses);
  }
  if (lists > 1) return Error(kInvalidIndex, "an index may have one list, not %d", lists);
  if (axes_named > rank) {
    return Error(kInvalidIndex, "too many indices: the tensor has rank %d, but %d were given", rank,
                 axes_named);
  }
  return IndexSummary{axes_named, lists == 1 && advanced_groups > 1};
}

// Returns how many positions lie from `start` up to but not including `stop`. The step's size is
// unsigned, because the lowest int64_t cannot be negated.
int64_t CountSteps(int64_t start, int64_t stop, int64_t step) {
  const int64_t distance = step > 0 ? stop - start : start - stop;
  if (distance <= 0) return 0;
  const uint64_t size = step > 0 ? step : -static_cast<uint64_t>(step);
  if (size == 1) return distance;  // Dividing would be a large part of planning's time.
  return static_cast<int64_t>((distance - 1) / size) + 1;
}

// Visits the terms from left to right, consuming the source's axes.
class Resolver {
 public:
  Resolver(const Shape& shape, const IndexSummary& summary, Selection& selection)
      : shape_(shape), summary_(summary), selection_(selection) {}

  absl::Status operator()(int64_t position) {
    if (!InRange(position)) return OutOfRange(position);
    selection_.origin.push_back(Wrap(position));
    return absl::OkStatus();
  }

  absl::Status operator()(const Slice& slice) {
    if (slice.step == 0) return Error(kZeroStep, "the step on axis %d cannot be zero", axis());
    const bool forward = slice.step > 0;
    const int64_t lowest = forward ? 0 : -1;
    const int64_t highest = length() + lowest;
    const auto clamp = [&](const std::optional<int64_t>& bound, int64_t if_omitted) {
      return bound ? std::clamp(Wrap(*bound), lowest, highest) : if_omitted;
    };
    const int64_t start = clamp(slice.start, forward ? lowest : highest);
    const int64_t stop = clamp(slice.stop, forward ? highest : lowest);

    const int64_t count = CountSteps(start, stop, slice.step);
    selection_.axes.emplace_back(count, count > 1 ? slice.step : 1, axis());
    selection_.origin.push_back(count > 0 ? start : 0);
    return absl::OkStatus();
  }

  absl::Status operator()(Ellipsis /*unused*/) {
    TakeWholeAxes(std::ssize(shape_) - summary_.axes_named);
    return absl::OkStatus();
  }

  absl::Status operator()(NewAxis /*unused*/) {
    selection_.axes.emplace_back();
    return absl::OkStatus();
  }

  absl::Status operator()(const IndexList& list) {
    if (std::ssize(list) > kMaxListEntries) {
      return Error(kLimitExceeded, "an index list may have at most %d entries, not %d",
                   kMaxListEntries, list.size());
    }
    selection_.list = list;
    for (int64_t& position : selection_.list) {
      if (!InRange(position)) {
        const auto entry = &position - selection_.list.data();
        return WithContext(OutOfRange(position), absl::StrFormat("list entry %d", entry));
      }
      position = Wrap(position);
    }
    auto& axes = selection_.axes;
    axes.insert(summary_.list_goes_first ? axes.begin() : axes.end(),
                {.count = std::ssize(list), .source_axis = axis(), .uses_list = true});
    selection_.origin.push_back(0);
    return absl::OkStatus();
  }

  void TakeRemainingAxes() { TakeWholeAxes(std::ssize(shape_) - axis()); }

 private:
  int axis() const { return static_cast<int>(selection_.origin.size()); }
  int64_t length() const {
    assert(axis() < std::ssize(shape_));
    return shape_[axis()];
  }
  int64_t Wrap(int64_t position) const { return position < 0 ? position + length() : position; }
  bool InRange(int64_t position) const { return position >= -length() && position < length(); }

  absl::Status OutOfRange(int64_t position) const {
    return Error(kIndexOutOfRange, "index %d is out of range for axis %d of length %d", position,
                 axis(), length());
  }

  void TakeWholeAxes(int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      selection_.axes.emplace_back(length(), 1, axis());
      selection_.origin.push_back(0);
    }
  }

  const Shape& shape_;
  const IndexSummary& summary_;
  Selection& selection_;
};

}  // namespace

Shape Selection::ResultShape() const {
  Shape shape(axes.size());
  std::ranges::transform(axes, shape.begin(), &SelectedAxis::count);
  return shape;
}

absl::StatusOr<Selection> Resolve(const Index& index, const Shape& shape) {
  TS_ASSIGN_OR_RETURN(const IndexSummary summary, Summarize(index, std::ssize(shape)));
  Selection selection;
  Resolver resolver(shape, summary, selection);
  for (const IndexTerm& term : index) TS_RETURN_IF_ERROR(std::visit(resolver, term));
  resolver.TakeRemainingAxes();
  return selection;
}

}  // namespace tensorslice
