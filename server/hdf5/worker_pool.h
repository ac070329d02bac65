// Decides which worker is asked about a file, and keeps all workers within --memory-limit.
//
// A worker reads either one file, for any calls, or the files of one call in turn. It is retired as
// soon as it meets damage, and a file that fails after others is tried again by a fresh worker.
//
// A worker's allowance of memory is reserved in full, and the kernel enforces it. Ordinary workers
// share a quarter of the limit. A question that exhausts one is asked anew with twice as much, up
// to half of the limit, and only one such question is under way at a time. So whoever waits for a
// worker holds none, and a worker never waits for memory.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "storage/blob.h"
#include "tensorslice/internal/mutex.h"
#include "worker.h"

namespace tensorslice::hdf5 {

// Thread-safe.
class WorkerPool {
 public:
  WorkerPool(std::shared_ptr<Admission> admission, int cores);

  // Blocks until the answer has come, or the thread's StopScope ends. `file` reads `blob`.
  absl::StatusOr<Answer> Ask(Question question, const Blob& blob, const format::HeaderSource& file);

  // Ends the process that has been idle for longest, if it has been so since before `time`. The
  // helper itself is the last. Returns whether there was one.
  bool EndOneUnusedSince(absl::Time time) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Member {
    Tickets tickets;
    Worker worker;
    std::string fingerprint;  // Of the file that the worker has open.
    bool has_read_others = false;
    std::stop_token last_call;
    absl::Time last_used;
  };

  // Waits for a turn, which GiveBack ends. Unless `must_be_fresh`, an idle worker may be returned.
  absl::StatusOr<Member> Take(const std::string& fingerprint, int64_t allowance_bytes,
                              int64_t max_for_a_call, bool must_be_fresh)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void GiveBack(std::optional<Member> member, int64_t allowance_bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  std::optional<Member> TakeIdle(const std::string& fingerprint)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Member> Recruit(int64_t allowance_bytes, bool is_only_one)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Reserving may evict an idle worker, which takes the mutex.
  absl::StatusOr<Tickets> Reserve(int64_t bytes, bool is_only_one) ABSL_LOCKS_EXCLUDED(mutex_);

  using Turns = std::vector<std::stop_token>;  // The call of each busy worker.
  Turns& TurnsFor(int64_t allowance_bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return allowance_bytes == ordinary_bytes_ ? ordinary_turns_ : enlarged_turns_;
  }
  bool IsBusy() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !ordinary_turns_.empty() || !enlarged_turns_.empty();
  }

  const std::shared_ptr<Admission> admission_;
  const int64_t ordinary_bytes_;
  const int64_t largest_bytes_;
  const int64_t max_ordinary_;  // Busy and idle ones together.
  const int64_t cores_;

  Mutex mutex_;
  std::condition_variable given_back_;
  std::unique_ptr<Helper> helper_ ABSL_GUARDED_BY(mutex_);
  std::optional<Worker> spare_ ABSL_GUARDED_BY(mutex_);  // Forked ahead, so that no call waits.
  std::list<Member> idle_ ABSL_GUARDED_BY(mutex_);       // The least recently used comes first.
  Turns ordinary_turns_ ABSL_GUARDED_BY(mutex_);
  Turns enlarged_turns_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_used_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice::hdf5
