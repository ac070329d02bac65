#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "io/file.h"
#include "server/job.h"

namespace tensorslice::server {

// Collects the bytes that follow an Exchange's batch: those of the sources given as a spec, back to
// back. A small total stays in memory. A large one is spooled to a file that has no name, so
// nothing is left behind however the process ends. Use it from one thread at a time.
class Inputs {
 public:
  // Takes no memory and no disk yet.
  static absl::StatusOr<Inputs> For(std::span<const BatchSource> sources);

  // What it takes to hold the inputs and to read them back.
  int64_t memory_bytes() const;
  int64_t spool_bytes() const;

  // Fails if the disk has no room now. Space is claimed only as bytes arrive, so that a request
  // which sends none takes none. This and the calls below may block.
  absl::Status Allocate(const std::filesystem::path& spool_directory);

  // Fails on more bytes than the sources take.
  absl::Status Append(std::span<const std::byte> bytes);

  // Fails if bytes are missing.
  absl::Status SupplyTo(Job& job) &&;

 private:
  struct Part {
    size_t position;  // Of the source in the batch.
    TensorSpec spec;
    int64_t offset;
  };

  std::vector<Part> parts_;
  int64_t expected_bytes_ = 0;
  int64_t received_bytes_ = 0;
  std::shared_ptr<Buffer> memory_;  // Allocate sets either this or the spool.
  std::optional<io::File> spool_;
};

}  // namespace tensorslice::server
