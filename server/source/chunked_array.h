#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

#include "chunk_grid.h"
#include "decode/chunk_decoder.h"
#include "server/remote_blob.h"
#include "server/stored_source.h"

namespace tensorslice::server {

// Where a chunk lies. Without a blob it is absent.
struct StoredChunk {
  BlobPointer blob;
  decode::ByteRange range;
  uint64_t skipped_codecs = 0;
};

struct DecodedChunk {
  std::string fingerprint;  // This is of its file.
  Buffer bytes;
};

// What the readers of one chunked array share. It is thread-safe.
struct ChunkedArray {
  // Returns the key of a decoded chunk in the cache.
  std::string KeyOf(int64_t chunk) const { return fingerprint + "chunk " + std::to_string(chunk); }

  // Whatever is there may be stale, if the array can change.
  std::shared_ptr<const DecodedChunk> FindDecoded(int64_t chunk) const {
    return resources.chunks.Find<DecodedChunk>(KeyOf(chunk));
  }

  // The page cache already holds a local chunk that is not compressed. Such a chunk can also be
  // written through a mapping, which leaves no trace in its file's times.
  bool IsWorthCaching() const {
    return is_far() || std::ranges::any_of(grid.chunking().codecs, &format::Codec::compresses);
  }

  // These do what those of `files` do, for the file of a chunk under any name that it may have.
  absl::StatusOr<BlobPointer> OpenFileOf(int64_t chunk) const;
  std::string FingerprintOfFileOf(int64_t chunk) const;
  std::unique_ptr<Fetch> StartOpeningFileOf(int64_t chunk, Portion portion) const;

  bool can_change() const { return files != nullptr && files->can_change(); }
  bool is_far() const { return files != nullptr ? files->is_far() : container->is_far(); }

  // Returns `error` with the chunk and its file named in front.
  absl::Status Blame(int64_t chunk, const Blob& file, const absl::Status& error) const;

  ChunkGrid grid;
  std::shared_ptr<const BlobFinder> files;  // Zarr has these,
  BlobPointer container;                    // and HDF5 this.
  std::string fingerprint;                  // It tells the array from all others.
  SourceResources& resources;
};

}  // namespace tensorslice::server
