// The threads that do a server's work. gRPC's own threads only hand work over to them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tensorslice/backend.h"

namespace tensorslice::server {

enum class Pool : uint8_t {
  kCompute,  // A oneTBB arena, for work that keeps a core busy.
  kIo,       // A few plain threads, for work that waits in system calls.
};

// Thread-safe.
class Scheduler {
 public:
  // How many cores this process may use.
  static int AllowedCores();

  // `backend` must outlive the scheduler.
  Scheduler(const Backend& backend, int compute_threads);

  // Waits for every task, including those that tasks post.
  ~Scheduler();

  // Never blocks, and promises no order. `task` must not throw: see CatchExceptions.
  void Post(Pool pool, std::function<void()> task);

  // The back end, such that its kernels run in the arena whichever pool calls it.
  const Backend& backend() const;

  int compute_threads() const;

 private:
  class Threads;
  std::unique_ptr<Threads> threads_;
};

// Runs `work`, and turns an exception (in practice a failed allocation) into an error, so that it
// ends one call instead of the process.
absl::Status CatchExceptions(absl::FunctionRef<absl::Status()> work);

}  // namespace tensorslice::server
