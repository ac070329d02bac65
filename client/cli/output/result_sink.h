#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "format/safetensors.h"
#include "invocation.h"
#include "output/output_file.h"

namespace tensorslice::cli {

using format::KeyedSpec;

// Saves results as they stream in, in bounded memory. Append takes whole elements of one result at
// a time, in order. The file must outlive the sink.
class ResultSink {
 public:
  // The format is that of the path's extension. Fails as CheckFormat does.
  static absl::StatusOr<std::unique_ptr<ResultSink>> Begin(const OutputOptions& output,
                                                           std::span<const KeyedSpec> results,
                                                           const OutputFile& file);
  virtual ~ResultSink() = default;

  virtual absl::Status Append(std::span<const std::byte> elements) = 0;
  virtual absl::Status Finish() { return absl::OkStatus(); }
};

// Returns an error if the format of the output file cannot hold the results.
absl::Status CheckFormat(const OutputOptions& output, std::span<const KeyedSpec> results);

// Whether the output's format has a key for each of several tensors.
bool HoldsSeveral(const OutputOptions& output);

// Returns `path`, unless its extension promises a format that is not written.
absl::StatusOr<std::string> ParseOutputPath(const std::string& path);

// The error for a shape that a format cannot hold. `step` is what would make it fit, as text.
absl::Status RefuseShape(const OutputOptions& output, const TensorSpec& spec, std::string_view rule,
                         const std::string& step);

// Returns an index that keeps only the last `rank` axes of `spec`, which has more.
std::string IndexOfLastAxes(const TensorSpec& spec, int rank);

}  // namespace tensorslice::cli
