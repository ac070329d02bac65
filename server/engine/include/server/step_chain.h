#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <stop_token>
#include <utility>

#include "absl/functional/function_ref.h"
#include "budget/admission.h"
#include "server/opener.h"
#include "server/scheduler.h"
#include "tensorslice/internal/buffer_pool.h"

namespace tensorslice::server {

// What all calls share. Must outlive every call.
struct Engine {
  Opener& opener;
  std::filesystem::path spool_directory;
  BufferPool buffers;  // Each has the size of a message.
  std::shared_ptr<Admission> admission;
  std::function<void(absl::Duration)> count_queue_wait;
  Scheduler scheduler;  // Declared after the members above, so that its tasks stop before those go.
  std::atomic<int64_t> spooled_results = 0;
  std::atomic<int64_t> multi_pass_results = 0;
};

// What the parts of one call share. Copies refer to the same ticket and the same stop.
struct CallContext {
  Engine& engine;
  absl::Time deadline = absl::InfiniteFuture();
  std::shared_ptr<Ticket> ticket = engine.admission->Issue();
  std::stop_source stop;  // Requested once nobody wants the result.
};

// Work that runs as a chain of steps, one at a time, each on a thread that suits it.
//
// A step either returns an error, which goes to Fail, or passes the work on as the last thing that
// it does, because the object may be destroyed at any moment after that. So the work ends exactly
// once.
class StepChain {
 protected:
  explicit StepChain(CallContext call) : call_(std::move(call)) {}
  ~StepChain() = default;

  const CallContext& call() const { return call_; }
  Engine& engine() const { return call_.engine; }

  // Starts a chain with `step` on this thread, unless the call is stopped or past its deadline.
  void RunStep(absl::FunctionRef<absl::Status()> step);

  // Reserves what `demand` says, and runs `step` where it says. A step ends with `return
  // Then(...)`.
  absl::Status Then(const Demand& demand, std::function<absl::Status()> step);

  // Ends the work. May be called on any thread.
  virtual void Fail(const absl::Status& error) = 0;

 private:
  const CallContext call_;
};

}  // namespace tensorslice::server
