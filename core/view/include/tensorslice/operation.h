#pragma once

#include <variant>

#include "absl/status/statusor.h"
#include "tensorslice/bindings.h"
#include "tensorslice/dialects.h"
#include "tensorslice/index.h"
#include "tensorslice/layout.h"
#include "tensorslice/range.h"
#include "tensorslice/selection.h"
#include "tensorslice/view.h"

namespace tensorslice {

// A slice of one source, in any dialect.
using SliceOperation = std::variant<Index, StridedSlice, OnnxSlice, ArmSlice>;

// One operation of a batch.
struct Operation {
  std::variant<SliceOperation, Range> kind;
  int64_t source = 0;  // The position of a slice's source in the batch. A range has none.
  Steps steps = {};    // These follow a slice. A range takes none.

  // Returns an operation that does `steps`, in a form that every server knows if there is one.
  static Operation Of(Steps steps, int64_t source = 0);

  bool operator==(const Operation&) const = default;
};

template <>
struct BoundMembers<Operation> {
  static constexpr std::tuple kPointers{&Operation::kind, &Operation::source};
};

// Returns whether a Selection can say `slice`, which is so unless it has several lists.
bool IsSelection(const SliceOperation& slice);

// Returns `slice` of a tensor of that shape, and then `steps`, as one chain.
absl::StatusOr<Steps> ToSteps(const SliceOperation& slice, const Steps& steps, const Shape& shape);

// Translates `slice` to an Index if it is in another dialect, and resolves that against `shape`.
absl::StatusOr<Selection> Resolve(const SliceOperation& slice, const Shape& shape);

// These return the result's type and shape, or the error that planning would give. They touch no
// data.
absl::StatusOr<TensorSpec> Validate(const SliceOperation& slice, const TensorSpec& source);
absl::StatusOr<TensorSpec> Validate(const Range& range);
absl::StatusOr<TensorSpec> ValidateSteps(const Steps& steps, const TensorSpec& source);

}  // namespace tensorslice
