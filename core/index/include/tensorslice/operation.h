#pragma once

#include <variant>

#include "absl/status/statusor.h"
#include "tensorslice/dialects.h"
#include "tensorslice/index.h"
#include "tensorslice/layout.h"
#include "tensorslice/range.h"
#include "tensorslice/selection.h"

namespace tensorslice {

// A slice of one source, in any dialect.
using SliceOperation = std::variant<Index, StridedSlice, OnnxSlice, ArmSlice>;

// One operation of a batch.
struct Operation {
  std::variant<SliceOperation, Range> kind;
  int64_t source = 0;  // The position of a slice's source in the batch. A range has none.

  bool operator==(const Operation&) const = default;
};

// Translates `slice` to an Index if it is in another dialect, and resolves that against `shape`.
absl::StatusOr<Selection> Resolve(const SliceOperation& slice, const Shape& shape);

// These return the result's type and shape, or the error that planning would give. They touch no
// data.
absl::StatusOr<TensorSpec> Validate(const SliceOperation& slice, const TensorSpec& source);
absl::StatusOr<TensorSpec> Validate(const Range& range);

}  // namespace tensorslice
