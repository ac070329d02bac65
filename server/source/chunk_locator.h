#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chunked_array.h"
#include "decode/shard_index.h"

namespace tensorslice::server {

// Finds the chunks of a Zarr array in their files. It remembers its last file, so it belongs to one
// request, and to one thread at a time.
class ChunkLocator {
 public:
  // `array` must outlive it.
  explicit ChunkLocator(const ChunkedArray& array) : array_(array) {}

  // Returns the fingerprint that the chunk's file has now, or else an empty text.
  const std::string& FingerprintOf(int64_t chunk);

  // Takes the chunk's file, or null if that is missing, from whoever has opened it.
  void Adopt(int64_t chunk, BlobPointer file);

  absl::StatusOr<StoredChunk> Locate(int64_t chunk);

 private:
  // What is known of the last file. Each part is found when it is first needed.
  struct File {
    int64_t number = -1;
    std::optional<std::string> fingerprint;
    std::optional<BlobPointer> blob;
    PerAxis<std::pair<decode::ByteRange, std::shared_ptr<const decode::ShardIndex>>> indexes;
  };

  void TurnTo(int64_t chunk);

  const ChunkedArray& array_;
  File file_;
};

// Finds chunks of an HDF5 dataset. It asks a helper process, once, for those that are not cached.
absl::StatusOr<std::vector<StoredChunk>> LocateInContainer(const ChunkedArray& array,
                                                           std::span<const int64_t> chunks);

}  // namespace tensorslice::server
