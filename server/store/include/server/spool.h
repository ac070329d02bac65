#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "server/source.h"

namespace tensorslice::server {

// Collects an input that is too large for memory in a file that has no name, so that nothing is
// left behind however the process ends. One thread at a time. Every call may block.
class Spool {
 public:
  // Claims the space at once, or fails with kDiskFull.
  static absl::StatusOr<std::unique_ptr<Spool>> Make(const std::filesystem::path& directory,
                                                     const TensorSpec& spec);
  ~Spool();

  // The tensor's next row-major, little-endian bytes. Fails on more than its size.
  absl::Status Append(std::span<const std::byte> bytes);

  // Fails if bytes are missing. Otherwise the source takes over the file, which it reads with
  // pread, and the spool is of no further use.
  absl::StatusOr<std::shared_ptr<const Source>> Finish();

 private:
  struct Parts;
  explicit Spool(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace tensorslice::server
