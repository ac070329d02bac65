#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>

#include "chunk_locator.h"
#include "chunk_supply.h"
#include "decode/chunk_decoder.h"

namespace tensorslice::server {

// Gets decoded chunks from the cache or from their files. It belongs to one request, and to one
// thread at a time.
class ChunkReader {
 public:
  // The references must outlive it. Unless it `keeps`, it adds nothing to the cache.
  ChunkReader(const ChunkedArray& array, const Backend& backend, bool keeps,
              const std::stop_token& stop)
      : array_(array),
        backend_(backend),
        locator_(array),
        decoder_(array.grid.chunking(), backend),
        keeps_(keeps),
        stop_(stop) {}

  // Returns the most memory that a reader takes.
  static int64_t MemoryBytes(const format::Chunking& chunking) {
    return chunking.bytes + decode::ChunkDecoder::MemoryBytes(chunking);
  }

  // Returns the chunk until the next call, or no bytes if it is absent. Only the range that
  // `needed` gives, if it is asked, is sure to be there. Unless it is `supplied`, it is found here.
  absl::StatusOr<std::span<const std::byte>> Read(int64_t chunk, const SuppliedChunk* supplied,
                                                  absl::FunctionRef<decode::ByteRange()> needed);

 private:
  absl::StatusOr<SuppliedChunk> Find(int64_t chunk);

  // Leaves the chunk in held_, unless the cache has no room for it.
  absl::Status DecodeIntoCache(int64_t chunk, const StoredChunk& stored);
  absl::Status Decode(int64_t chunk, const StoredChunk& stored, decode::ByteRange needed,
                      std::span<std::byte> out);
  absl::Status FillUnwritten(int64_t chunk, std::span<std::byte> out) const;

  const ChunkedArray& array_;
  const Backend& backend_;
  ChunkLocator locator_;
  decode::ChunkDecoder decoder_;
  const bool keeps_;
  const std::stop_token& stop_;
  std::shared_ptr<const DecodedChunk> held_;
  Buffer scratch_;
};

}  // namespace tensorslice::server
