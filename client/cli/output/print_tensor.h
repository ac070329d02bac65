// Prints a tensor as Python's print() does a NumPy array, with default print options. Of a tensor
// with more than 1000 elements, NumPy shows only the *corners*: the first and last three positions
// along each axis.
#pragma once

#include <ostream>

#include "absl/status/statusor.h"
#include "tensorslice/steps.h"
#include "tensorslice/tensor.h"

namespace tensorslice::cli {

inline constexpr int64_t kCornerLength = 3;

// Returns the steps that pick the shown elements of `whole`, which are none if all are shown. Fails
// on more than 4,194,304, which takes a rank of 9 or more.
absl::StatusOr<Steps> StepsToShown(const TensorSpec& whole);

// `shown` holds the result of those steps.
void PrintTensor(const TensorSpec& whole, const Tensor& shown, std::ostream& out);

}  // namespace tensorslice::cli
