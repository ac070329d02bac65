// A batch, planned. Its output is the bytes of all its results back to back, and like a plan it can
// write any range of them. Every compute call runs on this one class.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/source.h"
#include "server/store.h"
#include "tensorslice/batch.h"

namespace tensorslice::server {

// One for each source of a batch. Null stands for a source that was given as a spec alone.
using Sources = std::vector<std::shared_ptr<const Source>>;

// Whether OpenSources may wait for the file system.
bool OpeningBlocks(const Batch& batch, Store& store);

// `owner` keeps the bytes of the inline ones alive.
absl::StatusOr<Sources> OpenSources(const Batch& batch, const std::shared_ptr<const void>& owner,
                                    Store& store);

// Const methods are thread-safe.
class Job {
 public:
  // Fails with the position of the first operation that cannot be planned.
  static absl::StatusOr<Job> Make(const Batch& batch, Sources sources);

  // Gives a source that was a spec its bytes. All must have them before Write.
  void Supply(size_t position, std::shared_ptr<const Source> source);

  const Manifest& manifest() const { return manifest_; }
  int64_t byte_count() const { return starts_.back(); }

  // Whether Write belongs on an I/O thread.
  bool Blocks() const;

  // Whether the whole job should take less time than handing it to another thread, and never wait.
  bool IsQuick() const;

  // The most memory that one Write takes, beside its output.
  int64_t ScratchBytes() const;

  // Where the element that holds the byte at `offset` starts.
  int64_t ElementStart(int64_t offset) const;

  // Where a chunk that starts at `begin` should end: between elements, and after a bounded number
  // of operations, so that no task is long. `max_bytes` is at least the widest element.
  int64_t ChunkEnd(int64_t begin, int64_t max_bytes) const;

  // Fills `out` with whole elements from byte `begin` on, and checks that their sources held still.
  absl::Status Write(const Backend& backend, int64_t begin, std::span<std::byte> out) const;

 private:
  struct Step {
    Plan plan;
    int64_t source;  // Unused by a range.
  };

  Job() = default;

  // The last result that starts at or before `offset`.
  size_t ResultAt(int64_t offset) const;
  absl::Status Verify(std::span<const int64_t> positions) const;

  Sources sources_;
  std::vector<Step> steps_;
  std::vector<int64_t> starts_;  // Of each result in the output, and then the output's end.
  Manifest manifest_;
};

}  // namespace tensorslice::server
