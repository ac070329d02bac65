#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/job.h"
#include "server/spool.h"
#include "tensorslice/batch.h"

namespace tensorslice::server {

// Collects the bytes that follow an Exchange's batch: those of the sources given as a spec, back to
// back. A small total stays in memory, and a large one goes to disk. Every call may block. One
// thread at a time.
class Inputs {
 public:
  static constexpr int64_t kMaxBytesInMemory = int64_t{16} << 20U;

  // The memory that Make would take for them, or need to read them back.
  static int64_t MemoryFor(std::span<const BatchSource> sources);

  // Fails at once if the disk has no room.
  static absl::StatusOr<Inputs> Make(std::span<const BatchSource> sources,
                                     const std::filesystem::path& spool_directory);

  // The room that they take on the disk.
  int64_t spool_bytes() const { return spool_ ? expected_bytes_ : 0; }

  // Fails on more bytes than the sources take.
  absl::Status Append(std::span<const std::byte> bytes);

  // Fails if bytes are missing.
  absl::Status SupplyTo(Job& job) &&;

 private:
  struct Part {
    size_t position;  // In the batch.
    TensorSpec spec;
    int64_t offset;
  };

  Inputs() = default;

  std::vector<Part> parts_;
  int64_t expected_bytes_ = 0;
  int64_t received_bytes_ = 0;
  std::shared_ptr<Buffer> memory_;  // Either this,
  std::optional<Spool> spool_;      // or this.
};

}  // namespace tensorslice::server
