// The threads that do a server's work. Each kind of Work but the brief has its own, so that waiting
// for one thing holds up no other.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "budget/demand.h"
#include "tensorslice/backend.h"
#include "tensorslice/internal/workers.h"

namespace tensorslice::server {

// Thread-safe.
class Scheduler {
 public:
  // `backend` must outlive the scheduler. Unless it `fetches`, it has no threads for that.
  Scheduler(const Backend& backend, int compute_threads, bool fetches = false);

  // Waits for every task, including those that tasks post.
  ~Scheduler();

  // Never blocks. Tasks of one kind start in order. `task` must not throw: see CatchExceptions.
  void Post(Work work, std::function<void()> task);

  // Returns about how long a task that is posted now would wait.
  absl::Duration Backlog(Work work) const;

  // Adds threads for as long as all that wait for storage are stuck, since a system call cannot be
  // interrupted. Call it several times a second.
  void ReplaceStuckThreads();

  // Returns the back end for such work. Unless that is brief, a CPU's kernels run in the arena.
  const Backend& BackendFor(Work work) const;

  // Returns the threads that share such work. Unless that is brief, the compute threads help.
  const Workers& WorkersFor(Work work) const;

  // Returns the threads that can wait side by side for what such work waits for.
  const Workers& WaitersFor(Work work) const;

  int64_t task_count() const;  // Tasks that are posted, and not yet done.
  int compute_threads() const;

 private:
  class Threads;
  std::unique_ptr<Threads> threads_;
};

// Runs `work`, and turns an exception (in practice a failed allocation) into an error, so that it
// ends one call instead of the process.
absl::Status CatchExceptions(absl::FunctionRef<absl::Status()> work);

}  // namespace tensorslice::server
