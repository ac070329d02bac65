// Keeps the next cells of a schedule on their way, and does all the waiting for a network or a
// helper process on the thread that leads the read, so that the threads that decode never wait for
// those.
//
// A block takes a request for each span that is needed of it, or a hint to the system if it is
// mapped. A chunk in its array's own file takes one for its range. A remote chunk that is a file of
// its own takes one request. A remote shard takes one for its table and then those for its chunks,
// unless the shard is remembered: then the chunks are asked for at once, while another request
// makes sure that the shard is still the same. A decoded chunk in the cache is made sure of
// likewise. Ranges that lie close share a request, across cells and arrays.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chunked_array.h"
#include "schedule.h"
#include "tensorslice/internal/workers.h"

namespace tensorslice {

// A cell whose bytes take no more waiting for a network.
struct SuppliedCell {
  Cell cell;

  // A chunk is decoded already, or has a place in `file`, or is absent.
  std::shared_ptr<const DecodedChunk> decoded;
  BlobPointer file;
  std::optional<format::ChunkPlace> place;

  // The ranges of its file that are needed. Across a network each has a fetch, which is done.
  std::vector<WantedRange> ranges;
};

class FetchWindow {
 public:
  // Whether the source's chunks are files on a disk. Such files are best opened by whoever decodes
  // them, so the window leaves them as they are.
  static bool LeavesToLoader(const Source& source) {
    return source.chunked() != nullptr && source.chunked()->folder() != nullptr && !source.is_far();
  }

  // Returns the memory that a window of one cell takes. A window borrows more while there is some
  // to spare.
  static int64_t LeastMemoryBytes(const Source& source);

  // The references must outlive it. `waiters` share the waiting for several files.
  FetchWindow(const Schedule& schedule, Ticket& ticket, const Workers& waiters);

  // Lets go of the cells before `next`, waits for that one, and returns the end of those that are
  // ready.
  absl::StatusOr<int64_t> Advance(int64_t next);

  // Returns the source that the last Advance has waited for last, or null if that is unknown.
  const Source* awaited() const { return awaited_; }

  // Any thread may call this for a cell that is ready, while no Advance runs.
  const SuppliedCell& At(int64_t position) const { return slots_[position - first_]; }

 private:
  // What cells in the window take.
  struct Load {
    int64_t memory_bytes = 0;
    int64_t disk_bytes = 0;  // The system is asked to read these ahead.
  };

  struct Slot : SuppliedCell {
    Load load;
    std::optional<std::string> assumed;  // What is supplied holds if the file has this fingerprint.
    PendingPointer<BlobPointer> opening;  // Tells what the file is now.
  };

  // Consecutive slots whose chunks lie in one file.
  using FileSlots = std::vector<Slot*>;

  int64_t end() const { return first_ + std::ssize(slots_); }
  Slot SlotFor(int64_t position) const;
  bool MakeRoom(const Load& load);
  absl::Status Extend();
  absl::Status FindChunks(std::span<const FileSlots> files) const;

  // Makes the slots whose files have been opened agree with them, and waits for that at `next`.
  absl::Status Reconcile(int64_t next);

  // Returns the file if it is known or remembered, and starts to open it unless it cannot have
  // changed.
  static std::optional<BlobPointer> StartOpening(const FileSlots& slots);

  // Makes the slots agree with that state of their file, which is null if it is missing.
  static absl::Status Assume(const BlobPointer& file, std::span<Slot* const> slots);
  static void StartFetchesFor(std::span<Slot* const> slots);

  const Schedule& schedule_;
  const Workers& waiters_;
  const int64_t max_memory_bytes_;
  const int64_t least_memory_bytes_;
  Loan loan_;
  Load load_;
  std::deque<Slot> slots_;
  const Source* awaited_ = nullptr;
  int64_t first_ = 0;       // The position of the first slot.
  int64_t reconciled_ = 0;  // The end of the slots whose files are known.
  int64_t ready_ = 0;       // The end of the slots whose bytes have come.
  int64_t refill_at_ = 0;   // The window is extended once it starts here.
};

}  // namespace tensorslice
