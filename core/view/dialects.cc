#include "tensorslice/dialects.h"

#include <algorithm>
#include <bit>
#include <bitset>
#include <string_view>

#include "out_of_range.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/overloaded.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {
namespace {

using enum ErrorReason;

absl::Status CheckLength(std::string_view name, const std::vector<int64_t>& values,
                         std::string_view leader_name, const std::vector<int64_t>& leader) {
  if (values.size() == leader.size()) return absl::OkStatus();
  return Error(kInvalidIndex, "%s has %d entries, but %s has %d", name, values.size(), leader_name,
               leader.size());
}

absl::StatusOr<IndexTerm> StridedSliceTerm(const StridedSlice& slice, size_t entry) {
  const auto is_set = [entry](uint64_t mask) { return entry < 64 && ((mask >> entry) & 1U) != 0; };
  if (is_set(slice.ellipsis_mask)) return Ellipsis{};
  if (is_set(slice.new_axis_mask)) return NewAxis{};
  const int64_t stride = slice.strides.empty() ? 1 : slice.strides[entry];
  if (stride == 0) return Error(kZeroStep, "strides[%d] is 0; a step cannot be zero", entry);
  if (is_set(slice.shrink_axis_mask)) {
    if (stride > 0) return slice.begin[entry];
    return Error(kInvalidIndex, "strides[%d] is %d, but an axis that is shrunk needs at least 1",
                 entry, stride);
  }
  Slice term{.step = stride};
  if (!is_set(slice.begin_mask)) term.start = slice.begin[entry];
  if (!is_set(slice.end_mask)) term.stop = slice.end[entry];
  return term;
}

}  // namespace

absl::StatusOr<Index> ToIndex(const StridedSlice& slice, const Shape& shape) {
  TS_RETURN_IF_ERROR(CheckLength("end", slice.end, "begin", slice.begin));
  if (!slice.strides.empty()) {
    TS_RETURN_IF_ERROR(CheckLength("strides", slice.strides, "begin", slice.begin));
  }
  if (std::popcount(slice.ellipsis_mask) > 1) {
    return Error(kInvalidIndex, "ellipsis_mask is %d, but may have only one bit set",
                 slice.ellipsis_mask);
  }
  if (slice.begin.size() > shape.size() + kMaxRank + 1) {
    return Error(kInvalidIndex, "begin has %d entries, too many for a tensor of rank %d",
                 slice.begin.size(), shape.size());
  }
  Index index(slice.begin.size());
  for (size_t entry = 0; entry < index.size(); ++entry) {
    TS_ASSIGN_OR_RETURN(index[entry], StridedSliceTerm(slice, entry));
  }
  return index;
}

absl::StatusOr<Index> ToIndex(const OnnxSlice& slice, const Shape& shape) {
  TS_RETURN_IF_ERROR(CheckLength("ends", slice.ends, "starts", slice.starts));
  if (!slice.axes.empty()) {
    TS_RETURN_IF_ERROR(CheckLength("axes", slice.axes, "starts", slice.starts));
  }
  if (!slice.steps.empty()) {
    TS_RETURN_IF_ERROR(CheckLength("steps", slice.steps, "starts", slice.starts));
  }
  const int64_t rank = std::ssize(shape);
  Index index(rank, Slice{});
  std::bitset<kMaxRank> sliced;
  for (int64_t entry = 0; entry < std::ssize(slice.starts); ++entry) {
    int64_t axis = slice.axes.empty() ? entry : slice.axes[entry];
    if (axis < -rank || axis >= rank) {
      return Error(kInvalidIndex, "axis %d does not exist in a tensor of rank %d", axis, rank);
    }
    if (axis < 0) axis += rank;
    if (sliced[axis]) return Error(kInvalidIndex, "axis %d is repeated in axes", axis);
    sliced[axis] = true;

    // Going backward from before the first element, NumPy takes nothing, but ONNX starts at 0.
    const int64_t start = std::max(slice.starts[entry], -shape[axis]);
    index[axis] = Slice{start, slice.ends[entry], slice.steps.empty() ? 1 : slice.steps[entry]};
  }
  return index;
}

absl::StatusOr<Index> ToIndex(const ArmSlice& slice, const Shape& shape) {
  const size_t coordinates = std::max(slice.starts.size(), slice.ends.size());
  if (coordinates > shape.size()) {
    return Error(kInvalidIndex, "%d coordinates are too many for a tensor of rank %d", coordinates,
                 shape.size());
  }
  Index index(shape.size(), Slice{});
  for (size_t coordinate = 0; coordinate < coordinates; ++coordinate) {
    const size_t axis = shape.size() - 1 - coordinate;
    const int64_t start = coordinate < slice.starts.size() ? slice.starts[coordinate] : 0;
    const int64_t end = coordinate < slice.ends.size() ? slice.ends[coordinate] : -1;
    if (start < 0) {
      return Error(kInvalidIndex, "starts[%d] is %d, but cannot be negative", coordinate, start);
    }
    if (shape[axis] > 0 && start >= shape[axis]) {
      return OutOfRange({start, static_cast<int64_t>(axis), coordinate},
                        "starts[%d] is %d, out of range for axis %d of length %d", coordinate,
                        start, axis, shape[axis]);
    }
    index[axis] = Slice{start, end < 0 ? shape[axis] : end};
  }
  return index;
}

absl::StatusOr<Index> ToIndex(const SliceOperation& slice, const Shape& shape) {
  return std::visit(Overloaded{[](const Index& index) -> absl::StatusOr<Index> { return index; },
                               [&](const auto& dialect) { return ToIndex(dialect, shape); }},
                    slice);
}

}  // namespace tensorslice
