// Cuts a job's output into slots, computes a few ahead, and hands them to a sink in order. A slot
// is one chunk, or a band of several.
//
// Nothing waits. Each event (a slot is computed, a chunk is delivered) updates the state and starts
// what has become possible, so a sink that stalls holds kMaxSlots buffers and no thread. Until the
// end, a task or a chunk is always outstanding; that is why cancelling needs only a flag.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <deque>

#include "absl/status/statusor.h"
#include "server/job.h"
#include "server/step_chain.h"

namespace tensorslice::server {

struct OutputChunk {
  int64_t offset = 0;
  SharedBytes data;  // It keeps the call's ticket alive, and is empty only if there is no output.
};

// It gets one call at a time, on any thread, and must not block.
class ResultSink {
 public:
  // Takes a chunk that is not the last. Answer with OnDelivered, from within this call or later. A
  // sink that expects no output need not override it.
  virtual void OnChunk(OutputChunk /*chunk*/) { std::abort(); }

  // Takes the last chunk, or an error. All tasks have stopped, and none touches the sender or the
  // sink again, so both may be destroyed from now on.
  virtual void OnEnd(absl::StatusOr<OutputChunk> last) = 0;

 protected:
  ~ResultSink() = default;
};

class ResultStream {
 public:
  // One slot is being delivered while two are on their way.
  static constexpr int64_t kMaxSlots = 3;

  // The references must outlive the stream. It starts at byte `offset` of the job's output, and
  // computes with threads for `work`. Unless `cuts_bands`, a chunk may be a whole band.
  ResultStream(const CallContext& call, const Job& job, Work work, int64_t offset, bool cuts_bands,
               ResultSink& sink);

  // Computes the first slot on this thread, which must suit the work. Call it once.
  void Start();

  // `ok` is false if the receiver has gone.
  void OnDelivered(bool ok);

 private:
  struct Slot {
    int64_t begin = 0;
    int64_t end = 0;
    SharedBytes data;  // Its owner is set once it is computed.
  };

  Slot& AddSlot() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PostMoreSlots() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<SharedBytes> Allocate(int64_t bytes) const;
  void Compute(Slot& slot);

  // Releases `lock`, which holds mutex_, and then calls the sink if that has become possible.
  void Advance(MutexLock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const CallContext& call_;
  const Job& job_;
  const Work work_;
  const bool cuts_bands_;
  ResultSink& sink_;

  Mutex mutex_;
  std::deque<Slot> slots_ ABSL_GUARDED_BY(mutex_);  // A deque keeps each where its task expects it.
  int64_t slotted_bytes_ ABSL_GUARDED_BY(mutex_);   // The next slot starts here.
  int64_t delivered_bytes_ ABSL_GUARDED_BY(mutex_);  // The next chunk starts here.
  int tasks_ ABSL_GUARDED_BY(mutex_) = 0;
  bool delivering_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice::server
