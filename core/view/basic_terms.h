// NumPy's rules for the basic terms of an index: integers, slices, the ellipsis and new axes. This
// is most of the time that planning a plain slice takes, so the code is inline and builds no list.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <variant>
#include <vector>

#include "out_of_range.h"
#include "tensorslice/error.h"
#include "tensorslice/steps.h"

namespace tensorslice {

inline constexpr int kNoAxis = -1;

// An integer for each old axis, as many new axes, and an ellipsis.
inline constexpr size_t kMaxTerms = 2 * kMaxRank + 1;

// What a term takes of one old axis. Nothing is omitted, counted from the end or out of range.
struct AxisCut {
  int old_axis = kNoAxis;  // A new axis has none.
  int64_t start = 0;
  int64_t count = 1;
  int64_t step = 1;        // 1 whenever count < 2, so that step times a stride cannot overflow.
  bool keeps_axis = true;  // An integer drops its axis.
};

// `Term` is IndexTerm or ViewTerm, here and below.
template <typename Term>
bool IsBasic(const Term& term) {
  return std::holds_alternative<int64_t>(term) || std::holds_alternative<Slice>(term) ||
         std::holds_alternative<Ellipsis>(term) || std::holds_alternative<NewAxis>(term);
}

// Returns how many old axes `term` names. An ellipsis names none.
template <typename Term>
int AxesNamedBy(const Term& term) {
  if constexpr (std::is_same_v<Term, ViewTerm>) {
    if (const auto* mask = std::get_if<IndexMask>(&term))
      return static_cast<int>(mask->shape.size());
  }
  return std::holds_alternative<NewAxis>(term) || std::holds_alternative<Ellipsis>(term) ? 0 : 1;
}

// Returns how many positions lie from `start` up to but not including `stop`.
inline int64_t CountSteps(int64_t start, int64_t stop, int64_t step) {
  const int64_t distance = step > 0 ? stop - start : start - stop;
  if (distance <= 0) return 0;
  // Unsigned, because the lowest int64_t cannot be negated.
  const uint64_t size = step > 0 ? step : -static_cast<uint64_t>(step);
  if (size == 1) return distance;  // Dividing would be a large part of planning's time.
  return static_cast<int64_t>((distance - 1) / size) + 1;
}

// The step of `slice` must not be zero.
inline AxisCut CutOf(const Slice& slice, int axis, int64_t length) {
  const bool forward = slice.step > 0;
  const int64_t lowest = forward ? 0 : -1;
  const int64_t highest = length + lowest;
  const auto clamp = [&](const std::optional<int64_t>& bound, int64_t if_omitted) {
    return bound ? std::clamp(*bound < 0 ? *bound + length : *bound, lowest, highest) : if_omitted;
  };
  const int64_t start = clamp(slice.start, forward ? lowest : highest);
  const int64_t count =
      CountSteps(start, clamp(slice.stop, forward ? highest : lowest), slice.step);
  return {axis, count > 0 ? start : 0, count, count > 1 ? slice.step : 1};
}

// Calls `take` with an AxisCut for each axis of `shape` and each new axis, from left to right. The
// axes that arrays and masks stand on are taken whole.
template <typename Term, typename Take>
absl::Status ForEachAxisCut(const std::vector<Term>& terms, const Shape& shape, Take take) {
  using enum ErrorReason;
  const int64_t rank = std::ssize(shape);
  int64_t ellipses = 0;
  int64_t axes_named = 0;
  for (const Term& term : terms) {
    ellipses += std::holds_alternative<Ellipsis>(term) ? 1 : 0;
    axes_named += AxesNamedBy(term);
  }
  if (ellipses > 1)
    return Error(kInvalidIndex, "an index may have one ellipsis (...), not %d", ellipses);
  if (axes_named > rank) {
    return Error(kInvalidIndex, "too many indices: the tensor has rank %d, but %d were given", rank,
                 axes_named);
  }
  int axis = 0;
  const auto take_whole_axes = [&](int64_t count) {
    for (; count > 0; --count, ++axis) take(AxisCut{.old_axis = axis, .count = shape[axis]});
  };
  for (const Term& term : terms) {
    if (const auto* slice = std::get_if<Slice>(&term)) {
      if (slice->step == 0) return Error(kZeroStep, "the step on axis %d cannot be zero", axis);
      take(CutOf(*slice, axis, shape[axis]));
      ++axis;
    } else if (const auto* position = std::get_if<int64_t>(&term)) {
      const int64_t length = shape[axis];
      if (*position < -length || *position >= length) {
        return OutOfRange({*position, axis}, "index %d is out of range for axis %d of length %d",
                          *position, axis, length);
      }
      take(AxisCut{.old_axis = axis++,
                   .start = *position < 0 ? *position + length : *position,
                   .keeps_axis = false});
    } else if (std::holds_alternative<NewAxis>(term)) {
      take(AxisCut{});
    } else {
      take_whole_axes(std::holds_alternative<Ellipsis>(term) ? rank - axes_named
                                                             : AxesNamedBy(term));
    }
  }
  take_whole_axes(rank - axis);
  return absl::OkStatus();
}

}  // namespace tensorslice
