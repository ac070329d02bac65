// The threads that do a server's work.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tensorslice/backend.h"

namespace tensorslice::server {

enum class Pool : uint8_t {
  kCompute,  // In a oneTBB arena, for work that keeps a core busy.
  kIo,       // For work that waits for the file system.
  kDevice,   // For work that waits for the back end. It has threads only if that blocks.
};

// Thread-safe.
class Scheduler {
 public:
  // `backend` must outlive the scheduler.
  Scheduler(const Backend& backend, int compute_threads);

  // Waits for every task, including those that tasks post.
  ~Scheduler();

  // Never blocks. A pool starts its tasks in order. `task` must not throw: see CatchExceptions.
  void Post(Pool pool, std::function<void()> task);

  // About how long a task that is posted now would wait.
  absl::Duration Backlog(Pool pool) const;

  // Posted, and not yet done.
  int64_t task_count() const;

  // The back end, such that a CPU's kernels run in the arena whichever pool calls it.
  const Backend& backend() const;

  // The back end itself, for work too small to be worth entering the arena.
  const Backend& bare_backend() const;

  int compute_threads() const;

 private:
  class Threads;
  std::unique_ptr<Threads> threads_;
};

// Runs `work`, and turns an exception (in practice a failed allocation) into an error, so that it
// ends one call instead of the process.
absl::Status CatchExceptions(absl::FunctionRef<absl::Status()> work);

}  // namespace tensorslice::server
