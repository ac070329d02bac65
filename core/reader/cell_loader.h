#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "decode/chunk_decoder.h"
#include "fetch_window.h"

namespace tensorslice {

// The bytes of a cell from `offset` on. There are none for an absent chunk that is all one
// scalar.
struct CellBytes {
  std::span<const std::byte> bytes;
  int64_t offset = 0;
};

// Brings one cell after another into memory: from a mapping, a fetch, a file or the cache, through
// its codecs. A loader belongs to one read, and to one thread at a time.
class CellLoader {
 public:
  // The references must outlive it. Unless it `keeps`, it adds nothing to the cache.
  CellLoader(const Schedule& schedule, const Backend& backend, bool keeps)
      : schedule_(schedule), keeps_(keeps), decoder_(backend) {}

  // Returns the most memory that a loader takes for the source.
  static int64_t MemoryBytes(const Source& source);

  // Returns how many loaders may work on the source at once.
  static int MostAtOnce(const Source& source, const ReadLimits& limits);

  // The bytes last until the next call. Only those that the cell's pieces read are sure to be
  // there. Unless `place` is empty, it has room for a chunk, which may be decoded there.
  absl::StatusOr<CellBytes> Load(int64_t position, const SuppliedCell& supplied,
                                 std::span<std::byte> place);

 private:
  // What is known of the last file that the loader has found by itself. Each part is found when it
  // is first needed.
  struct ChunkFile {
    int64_t number = -1;
    std::optional<std::string> fingerprint;
    std::optional<BlobPointer> blob;
  };

  absl::StatusOr<CellBytes> LoadBlock(const SuppliedCell& block);
  absl::StatusOr<CellBytes> LoadChunk(int64_t position, const SuppliedCell& chunk,
                                      std::span<std::byte> place);
  absl::StatusOr<SuppliedCell> FindOnDisk(const Cell& cell);

  // Leaves the chunk in held_, unless the cache has no room for it.
  absl::Status DecodeIntoCache(const SuppliedCell& chunk);
  absl::Status Decode(const SuppliedCell& chunk, ByteRange needed, std::span<std::byte> out);
  absl::StatusOr<CellBytes> LoadAbsentChunk();
  void FillUnwritten(const Cell& cell, std::span<std::byte> out) const;
  absl::StatusOr<std::span<std::byte>> Scratch(int64_t bytes);

  const Schedule& schedule_;
  const bool keeps_;
  decode::ChunkDecoder decoder_;
  const Source* source_ = nullptr;  // The source that file_ belongs to.
  ChunkFile file_;
  std::shared_ptr<const DecodedChunk> held_;
  Buffer scratch_;
};

}  // namespace tensorslice
