#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "format/contents.h"
#include "server/source.h"

namespace tensorslice::server {

// One state of one file, wherever it lies. It is thread-safe, and its calls may block.
class Blob {
 public:
  struct Description {
    std::string path;  // Errors name the blob by this.
    int64_t size = 0;
    std::string version;      // Clients see this, and replicas agree on it.
    std::string fingerprint;  // Within this process, blobs that share it have the same bytes.
  };

  virtual ~Blob() = default;

  virtual const Description& description() const = 0;

  virtual absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const = 0;

  // Returns all the bytes, for as long as the blob lives, or none if they must be read with ReadAt.
  virtual absl::StatusOr<std::span<const std::byte>> Map() const = 0;

  // Starts bringing mapped bytes into memory, and does not wait for them.
  virtual void Prefetch(int64_t offset, int64_t bytes) const = 0;

  // Fails if the bytes may have changed since the blob was opened. Losing its name is no change.
  virtual absl::Status Verify() const = 0;

  // Guesses whether the blob is in this machine's memory: no reader has called NoteWait of late.
  virtual bool IsWarm() const = 0;
  virtual void NoteWait() const = 0;
};

using BlobPointer = std::shared_ptr<const Blob>;

// Returns a source for `tensor` of `blob`. It computes a transposition in bands of up to
// `band_bytes`.
absl::StatusOr<SourcePointer> MakeBlobSource(BlobPointer blob, const format::StoredTensor& tensor,
                                             std::string version, int64_t band_bytes);

// A source reads a blob that it cannot map through this much memory at most.
inline constexpr int64_t kMaxReadScratchBytes = int64_t{2} << 20U;

}  // namespace tensorslice::server
