#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "format/chunking.h"
#include "storage/caches.h"
#include "tensorslice/tensor.h"

namespace tensorslice {

struct DecodedChunk {
  std::string file_fingerprint;
  Buffer bytes;
};

// The files that one array's chunks lie in, and its decoded chunks in the cache. Thread-safe.
class ChunkedArray {
 public:
  // Without a `folder`, the chunks lie in `file`, or the index makes them from it.
  ChunkedArray(std::shared_ptr<const format::Chunking> chunking, BlobPointer file,
               std::shared_ptr<const BlobFinder> folder, Caches& caches);

  const format::Chunking& chunking() const { return *chunking_; }
  const format::ChunkIndex& index() const { return *chunking_->index; }
  Caches& caches() const { return caches_; }

  // Just one of these two is null.
  const BlobPointer& own_file() const { return own_file_; }
  const BlobFinder* folder() const { return folder_.get(); }

  // Tells this state of the array's description from every other, and from other arrays.
  const std::string& identity() const { return identity_; }

  bool can_change() const { return folder_ != nullptr && folder_->can_change(); }

  // Whether making sure of a decoded chunk is unlikely to block.
  bool IsWarm() const { return folder_ != nullptr ? folder_->is_local() : own_file_->IsWarm(0); }

  // Returns the key of a decoded chunk in the cache.
  std::string KeyOf(int64_t chunk) const { return identity_ + std::to_string(chunk); }

  // If the array can change, the result holds only while its file has the same fingerprint.
  std::shared_ptr<const DecodedChunk> FindDecoded(int64_t chunk) const {
    return caches_.chunks.Find<DecodedChunk>(KeyOf(chunk));
  }

  // Whether a chunk of `file` would be of use in the cache, if a read needs so much of it decoded.
  bool IsWorthCaching(const Blob& file, int64_t needed_bytes) const;

  // Returns the place of one chunk, or no value if it is absent. `file` may be null.
  absl::StatusOr<std::optional<format::ChunkPlace>> Locate(
      const Blob* file, const format::ChunkPosition& chunk) const;

  // Returns `error` with the chunk and its file named in front.
  absl::Status Blame(const format::ChunkPosition& chunk, const Blob& file,
                     const absl::Status& error) const;

 private:
  bool MakesChunks() const { return folder_ != nullptr && !has_folder_; }

  const std::shared_ptr<const format::Chunking> chunking_;
  Caches& caches_;
  const bool has_folder_;
  const std::shared_ptr<const BlobFinder> folder_;
  const std::string identity_;
  const BlobPointer own_file_;
};

}  // namespace tensorslice
