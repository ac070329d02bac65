#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "encode/encoder.h"
#include "io/file.h"

namespace tensorslice::cli {

// A file that appears whole or not at all: its bytes go to a hidden neighbour, which Commit renames
// into place. The neighbour is removed by the destructor, and by SIGINT, SIGTERM and SIGHUP, so
// only one OutputFile may exist at a time.
//
// Standard output ("-"), pipes and devices cannot be replaced, and are written directly.
class OutputFile final : public ByteSink {
 public:
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path);

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() override;

  absl::Status Write(std::span<const std::byte> bytes) override;

  // Puts the file in its place. Call it after the last Write.
  absl::Status Commit();

 private:
  explicit OutputFile(io::File file) : file_(std::move(file)) {}

  io::File file_;
  std::string temporary_;  // Empty if written directly, and once committed.
  std::string destination_;
};

}  // namespace tensorslice::cli
