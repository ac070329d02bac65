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

// Saves results to one file as they stream in, in bounded memory.
class ResultSink {
 public:
  virtual ~ResultSink() = default;

  // Takes whole elements of one result at a time, in order.
  virtual absl::Status Append(std::span<const std::byte> elements, const OutputFile& file) = 0;
  virtual absl::Status Finish(const OutputFile& /*file*/) { return absl::OkStatus(); }
};

using SinkOrError = absl::StatusOr<std::unique_ptr<ResultSink>>;

// Returns the sink for the output's extension, or fails if that format cannot hold the results.
// Touches no file.
SinkOrError MakeSink(const OutputOptions& output, std::span<const KeyedSpec> results);

// Writes a matrix as lines of text, whose numbers read back exactly. A vector is one column.
SinkOrError MakeCsvSink(const OutputOptions& output, const TensorSpec& spec, char separator);

// Writes rows, columns and up to four channels as a picture. uint8 and uint16 are kept as they are,
// unless the shading says otherwise, and all else is scaled to 8 bits.
SinkOrError MakePngSink(const OutputOptions& output, const TensorSpec& spec);

// Returns the extension in lower case, with its dot.
std::string ExtensionOf(const std::string& path);

// Whether the result is printed, drawn or tabulated.
bool IsForPeople(const OutputOptions& output);

// Whether the output's format has a key for each of several tensors.
bool HoldsSeveral(const OutputOptions& output);

// Returns the error for a shape that a format cannot hold. `step` is the text of a step that would
// make the shape fit, or empty.
absl::Status RefuseShape(const OutputOptions& output, const TensorSpec& spec, std::string_view rule,
                         const std::string& step);

// Returns an index that keeps only the last `rank` axes of `spec`, which has more.
std::string IndexOfLastAxes(const TensorSpec& spec, int rank);

}  // namespace tensorslice::cli
