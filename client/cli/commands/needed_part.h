#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "io/mapping.h"
#include "tensorslice/operation.h"
#include "tensorslice/tensor.h"

namespace tensorslice::cli {

// The elements of a local tensor that an operation reads, and the steps that then remain for the
// server: its casts, and all from its first padding on.
struct NeededPart {
  // Returns no value if the tensor is small, if most of it is needed, or if the operation is at
  // fault, which the server is to say.
  static absl::StatusOr<std::optional<NeededPart>> Of(const TensorView& whole,
                                                      const Operation& operation);

  std::unique_ptr<io::Mapping> mapping;
  TensorView view;
  Steps steps;
};

}  // namespace tensorslice::cli
