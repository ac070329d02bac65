#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "chunk_locator.h"
#include "server/remote_blob.h"

namespace tensorslice::server {

// A chunk that takes no more waiting: it is decoded already, or else it can be read at once.
struct SuppliedChunk {
  std::shared_ptr<const DecodedChunk> decoded;
  StoredChunk stored;
};

// Does all the waiting for a network or a helper process on the thread that leads a read, so that
// those that decode never wait. It keeps a window of chunks on their way.
class ChunkSupply {
 public:
  // Other arrays' chunks are best found by whoever decodes them.
  static bool IsNeededFor(const ChunkedArray& array) {
    return array.container != nullptr || array.files->AsRemote() != nullptr;
  }

  // Returns the memory that it needs. It takes more while the server has some to spare.
  static int64_t LeastMemoryBytes(const ChunkedArray& array);

  // `array` must outlive it. Chunks are then named by their position in `chunks`.
  ChunkSupply(const ChunkedArray& array, std::vector<int64_t> chunks);

  // Lets go of the chunks before `next`, waits for that one, and returns the end of those that are
  // ready.
  absl::StatusOr<int64_t> Advance(int64_t next);

  // Any thread may call this for a chunk that is ready, while no Advance runs.
  const SuppliedChunk& At(int64_t position) const { return slots_[position - first_].supplied; }

 private:
  struct Slot {
    int64_t chunk;
    SuppliedChunk supplied;
    std::optional<std::string> assumed;  // `supplied` holds if the file has this fingerprint.
    std::shared_ptr<Fetch> opening;      // It tells what the file is now.
    std::shared_ptr<Fetch> fetch;
  };

  absl::Status Extend(int64_t end);
  absl::Status FindInContainer(std::span<Slot* const> slots) const;
  void OpenFiles(std::span<Slot* const> slots) const;
  absl::Status FindInShards(std::span<Slot* const> slots);
  void StartFetchesFor(std::span<Slot* const> slots) const;

  // Makes the slot agree with that state of its file.
  absl::Status Assume(const BlobPointer& file, Slot& slot);
  absl::Status Complete(Slot& slot);

  const ChunkedArray& array_;
  const std::vector<int64_t> chunks_;
  const std::shared_ptr<Ticket> ticket_;
  ChunkLocator locator_;
  int64_t window_ = 1;
  std::deque<Slot> slots_;
  int64_t first_ = 0;  // This is the position of the first slot.
  int64_t ready_ = 0;
};

}  // namespace tensorslice::server
