#pragma once

#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/dialects.h"
#include "tensorslice/index.h"
#include "tensorslice/layout.h"
#include "tensorslice/range.h"
#include "tensorslice/view.h"

namespace tensorslice {

// One operation of a batch. The default slice is the whole source, so Operation{.steps = steps} is
// a chain alone.
struct Operation {
  std::variant<SliceOperation, Range> kind;
  int64_t source = 0;  // The position of a slice's source in the batch. A range has none.
  Steps steps = {};    // These follow a slice. A range takes none.

  bool operator==(const Operation&) const = default;
};

// Returns `slice` of a tensor of that shape, and then `steps`, as one chain.
absl::StatusOr<Steps> ToSteps(const SliceOperation& slice, const Steps& steps, const Shape& shape);

// Returns whether a summary among `steps` gives an axis by its name.
bool NamesAnAxis(const Steps& steps);

// Returns `steps` with a position for each axis that they give by name. `names` has the name of
// each axis of `source`, or nothing. A name follows its axis through every step but a reshape, and
// an index whose arrays are not each along an axis of their own.
absl::StatusOr<Steps> WithNumberedAxes(Steps steps, const TensorSpec& source,
                                       std::vector<std::string> names,
                                       ReserveBytes reserve = ReserveFreely);

// These return the result's type and shape, or the error that planning would give. No data is
// touched.
absl::StatusOr<TensorSpec> Validate(const SliceOperation& slice, const TensorSpec& source);
absl::StatusOr<TensorSpec> Validate(const Range& range);
absl::StatusOr<TensorSpec> ValidateSteps(const Steps& steps, const TensorSpec& source);

}  // namespace tensorslice
