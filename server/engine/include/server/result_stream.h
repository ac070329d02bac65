// Cuts a job's output into chunks, computes a few ahead, and hands them to a writer in order.
//
// Nothing waits. Each event (a chunk is computed, a write has ended) updates the state and starts
// what has become possible, so a writer that stalls holds kWindow buffers and no thread. Until the
// end, a task or a write is always outstanding; that is why cancelling needs only a flag.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "absl/status/status.h"
#include "server/job.h"
#include "server/scheduler.h"
#include "tensorslice/internal/buffer_pool.h"

namespace tensorslice::server {

struct OutputChunk {
  int64_t offset = 0;
  SharedBytes data;  // Empty only if there is nothing at all to send.
  bool last = false;
};

// Gets one call at a time, on any thread, and must not block. The stream ends with exactly one of
// a Write whose chunk is the last, or Abort; after that it never touches the writer again.
class ChunkWriter {
 public:
  // Unless the chunk is the last, answer with ResultStream::OnWritten.
  virtual void Write(OutputChunk chunk) = 0;
  virtual void Abort(const absl::Status& error) = 0;

 protected:
  ~ChunkWriter() = default;
};

// Where a job's chunks are computed.
Pool PoolFor(const Job& job, const Backend& backend);

class ResultStream : public std::enable_shared_from_this<ResultStream> {
 public:
  // Chunks in memory at once: one being written, and two on their way.
  static constexpr size_t kWindow = 3;

  // Must be owned by a shared_ptr. Chunks are as large as the pool's buffers, start at byte
  // `offset` of the job's output, and each keep `ticket` alive. After `stop`, no more work starts.
  ResultStream(std::shared_ptr<const Job> job, int64_t offset, Scheduler& scheduler,
               const BufferPool& buffers, std::shared_ptr<const void> ticket, ChunkWriter& writer,
               std::stop_token stop);

  // Call one of these, once. StartHere computes the first chunk on this thread: it is for a quick
  // job.
  void Start();
  void StartHere();

  // `ok` is false if the receiver has gone.
  void OnWritten(bool ok);

 private:
  struct Slot {
    int64_t begin = 0;
    int64_t end = 0;
    std::optional<SharedBytes> data;  // Set once computed.
  };

  Slot* ClaimNextSlot();
  void Post(Slot& slot);
  void Compute(Slot& slot, const Backend& backend);
  void Advance(std::unique_lock<std::mutex> lock);

  const std::shared_ptr<const Job> job_;
  const int64_t offset_;
  const Pool pool_;
  Scheduler& scheduler_;
  const BufferPool& buffers_;
  const std::shared_ptr<const void> ticket_;
  ChunkWriter& writer_;
  const std::stop_token stop_;

  std::mutex mutex_;
  std::deque<Slot> window_;  // In order. A deque, so that slots stay where their tasks expect them.
  int64_t next_begin_;
  bool all_claimed_ = false;
  bool writing_ = false;  // Stays set once the stream has ended.
  absl::Status error_;
};

}  // namespace tensorslice::server
