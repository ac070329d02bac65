#include "server/step_chain.h"

#include <cassert>

#include "absl/time/clock.h"
#include "budget/stop_scope.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {

void StepChain::RunStep(absl::FunctionRef<absl::Status()> step) {
  const StopScope scope(call_.stop.get_token());
  const bool unwanted = call_.stop.stop_requested() || call_.deadline <= absl::Now();
  const absl::Status status = unwanted ? absl::CancelledError() : CatchExceptions(step);
  if (!status.ok()) Fail(status);
}

absl::Status StepChain::Then(const Demand& demand, std::function<absl::Status()> step) {
  constexpr absl::Duration kHopelessBacklog = absl::Seconds(1);
  if (demand.work == Work::kBrief) {
    TS_RETURN_IF_ERROR(call_.ticket->Reserve(demand));
    return step();
  }
  Scheduler& scheduler = engine().scheduler;
  const auto backlog = [&scheduler, work = demand.work] { return scheduler.Backlog(work); };
  std::function<void()> task = [this, step = std::move(step)] { RunStep(step); };
  if (demand.if_busy == IfBusy::kQueue) {
    assert(demand.spool_bytes == 0 && demand.open_files == 0);
    const auto done = [this, work = demand.work, task = std::move(task),
                       since = absl::Now()](const absl::Status& status) {
      engine().count_queue_wait(absl::Now() - since);
      status.ok() ? engine().scheduler.Post(work, task) : Fail(status);
    };
    // All calls share that queue, and must not wait there behind a slow network or a long
    // summary.
    const auto holdup = [backlog, work = demand.work] {
      return work >= Work::kFetch ? absl::ZeroDuration() : backlog();
    };
    engine().admission->Await(
        {call_.ticket, demand.memory_bytes, call_.deadline, call_.stop.get_token(), holdup, done});
    return absl::OkStatus();
  }
  TS_RETURN_IF_ERROR(call_.ticket->Reserve(demand));
  if (demand.if_busy == IfBusy::kRefuse && backlog() >= kHopelessBacklog) {
    return Overload(demand.work == Work::kCompute ? "its threads are busy"
                                                  : "its storage is not keeping up");
  }
  scheduler.Post(demand.work, std::move(task));
  return absl::OkStatus();
}

}  // namespace tensorslice::server
