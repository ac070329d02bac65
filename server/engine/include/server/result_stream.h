// Cuts a job's output into slots, computes a few ahead, and hands them to a sink in order. A slot
// is one message, or a band of several.
//
// Nothing waits. Each event (a slot is computed, a message is delivered) updates the state and
// starts what has become possible, so a sink that stalls holds a few buffers and no thread. Until
// the end, a task or a message is always outstanding; that is why cancelling needs only a flag.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <deque>
#include <optional>

#include "absl/status/statusor.h"
#include "server/bands.h"
#include "server/job.h"
#include "server/step_chain.h"

namespace tensorslice::server {

// Bytes [begin, end) of a job's output. Either may lie within an element.
struct OutputRange {
  int64_t begin = 0;
  int64_t end = INT64_MAX;
};

struct OutputMessage {
  int64_t offset = 0;
  SharedBytes data;  // Keeps the call's ticket alive. Only the last message may be empty.
};

// How far a job's summaries are, in elements of their input.
struct SummaryProgress {
  int64_t done = 0;
  int64_t total = 0;
};

// A sink gets one call at a time, on any thread, and must not block.
class ResultSink {
 public:
  // Takes a message that is not the last. Answer with OnDelivered, from within this call or later.
  // A sink that expects no output need not override it.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): overrides keep it.
  virtual void OnMessage(OutputMessage /*message*/) { std::abort(); }

  // Called now and then while summaries keep the next message waiting. Answer it in the same way.
  virtual void OnProgress(SummaryProgress /*progress*/) { std::abort(); }

  // Takes the last message, or an error. All tasks have stopped, and none touches the sender or the
  // sink again, so both may be destroyed from now on.
  virtual void OnEnd(absl::StatusOr<OutputMessage> last) = 0;

 protected:
  ~ResultSink() = default;
};

class ResultStream {
 public:
  static constexpr int64_t kStreamSlots = 3;

  struct Options {
    Work work;  // Decides which threads compute.
    OutputRange wanted;
    int64_t max_slots;
    int64_t max_tasks;   // This many slots are computed at once.
    const Bands* bands;  // If set, each slot is one of these.
    bool is_one_slot;    // Whether one slot holds the whole output.
    bool cuts_slots;     // Unless it is set, a message may be a whole slot.
    // If there is one, slots are computed straight into it, and the sink gets only its OnEnd.
    std::span<std::byte> destination;
    bool reports_progress = false;
    bool is_shared = false;  // If set, the compute threads work on each slot together.
  };

  // The references must outlive the stream.
  ResultStream(const CallContext& call, const Job& job, const Options& options, ResultSink& sink);

  // Computes the first slot on this thread, which must suit the work. Call it once.
  void Start();

  // `ok` is false if the receiver has gone.
  void OnDelivered(bool ok);

 private:
  struct Slot {
    int64_t begin = 0;
    int64_t end = 0;
    SharedBytes data;  // Has an owner once the slot is computed.
  };

  int64_t SlotEnd(int64_t begin) const;
  Slot& AddSlot() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PostMoreSlots() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<SharedBytes> MemoryFor(const Slot& slot) const;
  void Compute(Slot& slot);
  void NoteProgress(int64_t elements) ABSL_LOCKS_EXCLUDED(mutex_);
  void DropPlacedSlots() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Releases `lock`, which holds mutex_, and then calls the sink if that has become possible.
  // clang cannot follow a lock that is passed on, so it checks only the callers.
  void Advance(MutexLock& lock)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) ABSL_NO_THREAD_SAFETY_ANALYSIS;

  const CallContext& call_;
  const Job& job_;
  const Options options_;
  ResultSink& sink_;

  Mutex mutex_;
  std::deque<Slot> slots_ ABSL_GUARDED_BY(mutex_);  // A deque keeps each where its task expects it.
  int64_t slotted_bytes_ ABSL_GUARDED_BY(mutex_);   // The next slot starts here.
  int64_t delivered_bytes_ ABSL_GUARDED_BY(mutex_);  // The next message starts here.
  int tasks_ ABSL_GUARDED_BY(mutex_) = 0;
  bool delivering_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_delivery_a_report_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t summarized_elements_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<absl::Time> next_report_ ABSL_GUARDED_BY(mutex_);
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice::server
