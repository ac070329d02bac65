#include "server/request.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "open_sources.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {

void Request::Start(Batch batch, std::shared_ptr<const void> owner, int64_t offset) {
  assert(!job_);
  batch_ = std::move(batch);
  owner_ = std::move(owner);
  offset_ = offset;
  RunStep([this] {
    return Then({WorkOfOpening(batch_, engine().opener)}, [this] { return OpenAndPlan(); });
  });
}

absl::Status Request::OpenAndPlan() {
  TS_ASSIGN_OR_RETURN(Sources sources, OpenSources(batch_, owner_, call()));
  TS_RETURN_IF_ERROR(call().ticket->Reserve({.memory_bytes = Job::PlanningBytes(batch_, sources)}));
  TS_ASSIGN_OR_RETURN(job_, Job::Make(batch_, std::move(sources)));
  if (goal_ == Goal::kCollect || goal_ == Goal::kStream) TS_RETURN_IF_ERROR(CheckRunnable());
  TS_RETURN_IF_ERROR(sink_.OnPlanned(job_->manifest()));
  if (goal_ == Goal::kDescribe) {
    sink_.OnEnd(OutputChunk());
    return absl::OkStatus();
  }
  if (goal_ == Goal::kExchange) return PrepareForInputs();
  const Demand demand = DemandOfResults();
  return Then(demand, [this, work = demand.work] { return StartResults(work); });
}

absl::Status Request::CheckRunnable() const {
  for (int64_t i = 0; i < std::ssize(batch_.sources); ++i) {
    if (std::holds_alternative<TensorSpec>(batch_.sources[i])) {
      return BlameSource(
          Error(ErrorReason::kMalformedMessage,
                "a source with a spec and no bytes is only for Validate and Exchange"),
          i, std::ssize(batch_.sources));
    }
    const auto* stored = std::get_if<Stored>(&batch_.sources[i]);
    if (offset_ != 0 && stored != nullptr && stored->version.empty()) {
      return Error(ErrorReason::kInvalidOffset,
                   "resuming at an offset needs the version of the stored source %s",
                   Quote(stored->name));
    }
  }
  if (offset_ >= 0 && offset_ <= job_->byte_count()) return absl::OkStatus();
  return Error(ErrorReason::kInvalidOffset, "offset %d is not within the results' %d bytes",
               offset_, job_->byte_count());
}

// An exchange reserves for its results too, and never queues: its inputs would pile up meanwhile.
absl::Status Request::PrepareForInputs() {
  TS_ASSIGN_OR_RETURN(inputs_, Inputs::For(batch_.sources));
  return Then({Work::kWrite, inputs_->memory_bytes() + DemandOfResults().memory_bytes}, [this] {
    TS_RETURN_IF_ERROR(inputs_->Allocate(engine().spool_directory));
    TS_RETURN_IF_ERROR(call().ticket->Reserve({.spool_bytes = inputs_->spool_bytes()}));
    sink_.OnReadyForInputs();
    return absl::OkStatus();
  });
}

void Request::EndInputs() {
  RunStep([this] {
    TS_RETURN_IF_ERROR(std::move(*inputs_).SupplyTo(*job_));
    const Work work = DemandOfResults().work;
    return Then({.work = work, .if_busy = IfBusy::kProceed},
                [this, work] { return StartResults(work); });
  });
}

Demand Request::DemandOfResults() const {
  const BufferPool& buffers = engine().buffers;
  const int64_t bytes = job_->byte_count();
  Demand demand = job_->DemandOfWrite(engine().scheduler.BackendFor(Work::kBrief));
  demand.if_busy = IfBusy::kQueue;
  if (bytes <= buffers.buffer_bytes()) {
    demand.memory_bytes += buffers.Footprint(bytes);
    return demand;
  }
  int64_t chunks = bytes / buffers.buffer_bytes() + 1;
  if (goal_ != Goal::kCollect) chunks = std::min(chunks, ResultStream::kMaxSlots);
  demand.memory_bytes =
      ResultStream::kMaxSlots * demand.memory_bytes + chunks * buffers.buffer_bytes();
  return demand;
}

absl::Status Request::StartResults(Work work) {
  results_.emplace(call(), *job_, work, offset_, /*cuts_bands=*/goal_ != Goal::kCollect, sink_)
      .Start();
  return absl::OkStatus();
}

}  // namespace tensorslice::server
