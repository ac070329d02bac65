#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "chunk_grid.h"
#include "decode/chunk_decoder.h"
#include "decode/shard_index.h"
#include "server/stored_source.h"

namespace tensorslice::server {

// What the readers of one chunked array share. It is thread-safe.
struct ChunkedArray {
  // Returns the key of a decoded chunk in the cache.
  std::string KeyOf(int64_t chunk) const { return fingerprint + "chunk " + std::to_string(chunk); }

  ChunkGrid grid;
  std::shared_ptr<const BlobFinder> files;
  std::string fingerprint;  // This is of its metadata.
  SourceResources& resources;
};

// Gets decoded chunks from the cache or from their files. It remembers its last file, so it belongs
// to one request, and to one thread at a time.
class ChunkReader {
 public:
  // The references must outlive it. Unless it `keeps`, it adds nothing to the cache.
  ChunkReader(const ChunkedArray& array, const Backend& backend, bool keeps,
              const std::stop_token& stop)
      : array_(array), decoder_(array.grid.chunking(), backend), keeps_(keeps), stop_(stop) {}

  // Returns the most memory that a reader takes.
  static int64_t MemoryBytes(const format::Chunking& chunking) {
    return chunking.bytes + decode::ChunkDecoder::MemoryBytes(chunking);
  }

  // Returns the chunk until the next call, or no bytes if it is absent. Only the range that
  // `needed` gives, if it is asked, is sure to be there.
  absl::StatusOr<std::span<const std::byte>> Read(int64_t chunk,
                                                  absl::FunctionRef<decode::ByteRange()> needed);

 private:
  struct Decoded {
    std::string fingerprint;  // This is of its file.
    Buffer bytes;
  };

  // What is known of the last file. Each part is found when it is first needed.
  struct File {
    int64_t number = -1;
    std::string path;
    std::optional<std::string> fingerprint;
    std::optional<BlobPointer> blob;
    PerAxis<std::pair<decode::ByteRange, std::shared_ptr<const decode::ShardIndex>>> indexes;
  };

  bool IsCurrent(const Decoded& decoded);

  // Returns where in the file the chunk lies, or no value if it is absent.
  absl::StatusOr<std::optional<decode::ByteRange>> Locate(int64_t chunk);

  // Leaves the chunk in held_, unless the cache has no room for it.
  absl::Status DecodeIntoCache(int64_t chunk, decode::ByteRange stored);
  absl::Status Decode(int64_t chunk, decode::ByteRange stored, decode::ByteRange needed,
                      std::span<std::byte> out);
  absl::Status Blame(int64_t chunk, const absl::Status& error) const;

  const ChunkedArray& array_;
  decode::ChunkDecoder decoder_;
  const bool keeps_;
  const std::stop_token& stop_;
  File file_;
  std::shared_ptr<const Decoded> held_;
  Buffer scratch_;
};

}  // namespace tensorslice::server
