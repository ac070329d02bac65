// Other frameworks' slice operators. Each takes its framework's numbers unchanged and translates
// them to an Index for a source of the given shape. docs/operations.md has the rules.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/index.h"
#include "tensorslice/layout.h"

namespace tensorslice {

// TensorFlow's and MindSpore's StridedSlice. Bit i of a mask belongs to entry i of `begin`.
struct StridedSlice {
  std::vector<int64_t> begin;
  std::vector<int64_t> end;
  std::vector<int64_t> strides;  // Empty means all ones.
  uint64_t begin_mask = 0;
  uint64_t end_mask = 0;
  uint64_t ellipsis_mask = 0;
  uint64_t new_axis_mask = 0;
  uint64_t shrink_axis_mask = 0;

  bool operator==(const StridedSlice&) const = default;
};

// ONNX's Slice-13 and OpenVINO's Slice-8.
struct OnnxSlice {
  std::vector<int64_t> starts;
  std::vector<int64_t> ends;
  std::vector<int64_t> axes;   // Empty means 0, 1, 2, ...
  std::vector<int64_t> steps;  // Empty means all ones.

  bool operator==(const OnnxSlice&) const = default;
};

// Arm Compute Library's CLSlice. Coordinate 0 is the innermost axis, and every negative end means
// "through the last element".
struct ArmSlice {
  std::vector<int64_t> starts;
  std::vector<int64_t> ends;

  bool operator==(const ArmSlice&) const = default;
};

// A slice of one source, in any dialect.
using SliceOperation = std::variant<Index, StridedSlice, OnnxSlice, ArmSlice>;

// These return the index that selects what `slice` does from a tensor of `shape`. Each fails if
// `slice` breaks the rules of its own dialect; planning checks the rest.
absl::StatusOr<Index> ToIndex(const StridedSlice& slice, const Shape& shape);
absl::StatusOr<Index> ToIndex(const OnnxSlice& slice, const Shape& shape);
absl::StatusOr<Index> ToIndex(const ArmSlice& slice, const Shape& shape);
absl::StatusOr<Index> ToIndex(const SliceOperation& slice, const Shape& shape);

}  // namespace tensorslice
