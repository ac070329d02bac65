#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "invocation.h"
#include "tensorslice/layout.h"

namespace tensorslice::cli {

// Prints or saves one result as it streams in, in bounded memory. Short of Finish, nothing is
// printed and no file appears.
class ResultSink {
 public:
  static absl::StatusOr<std::unique_ptr<ResultSink>> Make(const Delivery& delivery);
  virtual ~ResultSink() = default;

  virtual absl::Status Begin(const TensorSpec& spec) = 0;
  virtual absl::Status Append(std::span<const std::byte> elements) = 0;
  virtual absl::Status Finish() = 0;
};

// The error, if any, that comes of the file format being unable to hold this type.
absl::Status CheckFormat(const Delivery& delivery, const TensorSpec& spec);

}  // namespace tensorslice::cli
