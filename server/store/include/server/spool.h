#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "server/source.h"

namespace tensorslice::io {
class File;
}

namespace tensorslice::server {

// Holds inputs that are too large for memory in a file that has no name, so that nothing is left
// behind however the process ends. Every call may block.
class Spool {
 public:
  // What one read of a source takes, beside its output.
  static constexpr int64_t kMaxScratchBytes = int64_t{2} << 20U;

  // Fails with kDiskFull if the disk has no room now. It claims space only as bytes are written, so
  // that a request which sends none takes none.
  static absl::StatusOr<Spool> Make(const std::filesystem::path& directory, int64_t bytes);

  absl::Status WriteAt(int64_t offset, std::span<const std::byte> bytes) const;

  // The row-major, little-endian tensor that was written at `offset`. The source shares the file,
  // and reads it with pread, so that it does not become resident.
  std::shared_ptr<const Source> SourceAt(int64_t offset, const TensorSpec& spec) const;

 private:
  explicit Spool(std::shared_ptr<const io::File> file) : file_(std::move(file)) {}

  std::shared_ptr<const io::File> file_;
};

}  // namespace tensorslice::server
