#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "io/file.h"

namespace tensorslice::io {

// A read-only mapping that survives the loss of its file's pages.
//
// Touching a page past the end of a truncated file, or one that the disk cannot deliver, raises
// SIGBUS on whichever thread did it. A process-wide handler, installed with the first mapping, then
// marks the mapping as faulted and replaces all of it with zeros, so the reader carries on. What
// was read can be trusted only if faulted() is false afterwards. Any other SIGBUS goes to the
// handler that was there before.
class Mapping {
 public:
  // Maps the first `size` bytes of `file`, which may be closed afterwards. Fails if mmap does, as
  // it will for a size of 0, or if the process has too many mappings.
  static absl::StatusOr<std::unique_ptr<Mapping>> Make(const File& file, int64_t size);

  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  std::span<const std::byte> bytes() const { return bytes_; }

  // Returns whether a page was lost, so that bytes() now reads as zeros. Thread-safe.
  bool faulted() const;

  // Makes each page fault read only its own page, for a reader that does its own read-ahead.
  void DisableReadAhead() const;

 private:
  Mapping(std::span<std::byte> bytes, size_t slot) : bytes_(bytes), slot_(slot) {}

  std::span<std::byte> bytes_;
  size_t slot_;  // This mapping's position in the signal handler's table.
};

}  // namespace tensorslice::io
