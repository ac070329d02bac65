#pragma once

#include <cstdint>

namespace tensorslice {

// What a step spends its time on. A step that does several of these counts as the last.
enum class Work : uint8_t {
  kBrief,    // Takes less time than a change of thread, and waits for nothing.
  kCompute,  // Keeps a core busy.
  kRead,     // Waits for storage to answer.
  kWrite,    // Waits for storage to take bytes, to flush them, or for a lock.
  kDevice,   // Waits for the back end.
  kFetch,    // Waits for a bucket or a web server.
  kSummary,  // Leads a long summary, whatever that waits for.
};

// What becomes of a step if the threads for its work are behind.
enum class IfBusy : uint8_t {
  kRefuse,   // The call has barely begun, so it may as well try elsewhere.
  kQueue,    // Waits for its turn, and for its memory too.
  kProceed,  // Part of work that has been admitted.
};

// All that one step of a call needs. StepChain::Then turns it into a reservation and a thread. The
// amounts are added to the call's ticket, and stay there until the call has ended.
struct Demand {
  Work work = Work::kBrief;
  int64_t memory_bytes = 0;
  int64_t spool_bytes = 0;
  int64_t open_files = 0;
  IfBusy if_busy = IfBusy::kRefuse;
};

}  // namespace tensorslice
