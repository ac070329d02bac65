#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "invocation.h"
#include "tensorslice/layout.h"

namespace tensorslice::cli {

// Prints or saves one result as it streams in, in bounded memory. Call Begin once, Append for each
// chunk in order, and then Finish. Until Finish, nothing is printed and no file appears.
class ResultSink {
 public:
  static absl::StatusOr<std::unique_ptr<ResultSink>> Make(const OutputOptions& output);
  virtual ~ResultSink() = default;

  virtual absl::Status Begin(const TensorSpec& spec) = 0;
  virtual absl::Status Append(std::span<const std::byte> elements) = 0;
  virtual absl::Status Finish() = 0;
};

// Returns an error if the format of the output file cannot hold a tensor of `spec`.
absl::Status CheckFormat(const OutputOptions& output, const TensorSpec& spec);

}  // namespace tensorslice::cli
