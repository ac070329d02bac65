#include "server/request.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "open_sources.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr int64_t kMaxBriefSentBytes = int64_t{64} << 10U;

}  // namespace

void Request::Start(Batch batch, std::shared_ptr<const void> owner, OutputRange wanted) {
  assert(!job_);
  batch_ = std::move(batch);
  owner_ = std::move(owner);
  wanted_ = wanted;
  RunStep([this] {
    if (auto sources = OpenSourcesIfBrief(batch_, owner_, call()))
      return PlanOver(*sources, Work::kBrief);
    Work work = Work::kRead;
    for (const BatchSource& source : batch_.sources) {
      if (const auto* stored = std::get_if<Stored>(&source))
        work = std::max(work, engine().opener.WorkToOpen(*stored));
    }
    return Then({work}, [this, work]() -> absl::Status {
      TS_ASSIGN_OR_RETURN(const Sources sources,
                          OpenSources(batch_, owner_, call(), engine().scheduler.WaitersFor(work)));
      return PlanOver(sources, Work::kRead);
    });
  });
}

// A few short arrays can broadcast to large tables. Planning that meets those starts again on a
// thread that may compute.
absl::Status Request::PlanOver(const Sources& sources, Work work) {
  constexpr int64_t kMaxBriefTableBytes = int64_t{256} << 10U;
  int64_t table_bytes = 0;
  const auto is_too_slow = [&] {
    return work == Work::kBrief && table_bytes > kMaxBriefTableBytes;
  };
  const auto reserve = [&](int64_t bytes) {
    table_bytes += bytes;
    return is_too_slow() ? absl::AbortedError("") : call().ticket->Reserve({.memory_bytes = bytes});
  };
  if (work != Work::kCompute)
    TS_RETURN_IF_ERROR(call().ticket->Reserve({.memory_bytes = Job::PlanningBytes(batch_)}));
  absl::StatusOr<Job> job = Job::Make(batch_, sources, reserve);
  if (is_too_slow())
    return Then({Work::kCompute}, [this, sources] { return PlanOver(sources, Work::kCompute); });
  TS_ASSIGN_OR_RETURN(job_, std::move(job));
  wanted_.end =
      job_->FindWeakSource() ? job_->byte_count() : std::min(wanted_.end, job_->byte_count());
  if (goal_ != Goal::kDescribe && goal_ != Goal::kExchange) TS_RETURN_IF_ERROR(CheckRunnable());
  TS_RETURN_IF_ERROR(sink_.OnPlanned(job_->manifest()));
  if (goal_ == Goal::kDescribe) {
    sink_.OnEnd(OutputMessage());
    return absl::OkStatus();
  }
  cost_ = CostOfWrite();
  if (goal_ == Goal::kExchange) return PrepareForInputs();
  if (goal_ != Goal::kPlace || wanted_.end - wanted_.begin < job_->byte_count())
    return AdmitResults();
  sink_.OnReadyToPlace(job_->byte_count());
  return absl::OkStatus();
}

void Request::Place(std::span<std::byte> destination) {
  assert(destination.empty() || std::ssize(destination) == job_->byte_count());
  destination_ = destination;
  RunStep([this] { return AdmitResults(); });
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
    if (wanted_.begin != 0 && stored != nullptr && stored->version.empty()) {
      return Error(ErrorReason::kInvalidOffset,
                   "resuming at an offset needs the version of the stored source %s",
                   Quote(stored->name));
    }
  }
  if (const std::optional<int64_t> weak = job_->FindWeakSource(); weak && wanted_.begin != 0) {
    return Error(ErrorReason::kInvalidOffset,
                 "a read of %s cannot be resumed, since its chunks may have changed; start the "
                 "server with --immutable if they never do",
                 Quote(std::get<Stored>(batch_.sources[*weak]).name));
  }
  if (wanted_.begin < 0 || wanted_.begin > job_->byte_count()) {
    return Error(ErrorReason::kInvalidOffset, "offset %d is not within the results' %d bytes",
                 wanted_.begin, job_->byte_count());
  }
  if (wanted_.begin <= wanted_.end) return absl::OkStatus();
  return Error(ErrorReason::kInvalidOffset, "end %d lies before offset %d", wanted_.end,
               wanted_.begin);
}

// An exchange reserves for its results too, and never queues: its inputs would pile up meanwhile.
absl::Status Request::PrepareForInputs() {
  TS_ASSIGN_OR_RETURN(inputs_, Inputs::For(batch_.sources));
  CutIntoBands();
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
    cost_.demand.work = CostOfWrite().demand.work;
    return Then({.work = cost_.demand.work, .if_busy = IfBusy::kProceed},
                [this] { return StartResults(); });
  });
}

// A result that may be placed is brief for longer, since a change of thread is most of what its
// call costs.
ReadCost Request::CostOfWrite() const {
  const Scheduler& scheduler = engine().scheduler;
  const int64_t max_brief_bytes = goal_ == Goal::kPlace ? engine().buffers.buffer_bytes() : 0;
  return job_->CostOfWrite(scheduler.BackendFor(Work::kBrief),
                           {engine().admission->limits().memory_bytes, scheduler.compute_threads()},
                           std::max(max_brief_bytes, kMaxBriefSentBytes));
}

// A job that wants bands needs none where all of its output is in memory at once. In a destination
// it still has them if several can be computed side by side.
bool Request::IsOneSlot() const {
  if (cost_.band_bytes == 0) return false;
  return job_->byte_count() <= std::max(engine().buffers.buffer_bytes(), kMaxBriefSentBytes) ||
         goal_ == Goal::kCollect || (cost_.is_serial && !destination_.empty());
}

void Request::CutIntoBands() {
  if (cost_.band_bytes > 0 && !IsOneSlot())
    bands_.emplace(call(), *job_, cost_.band_bytes, wanted_.begin, wanted_.end);
}

// A stream has one slot being delivered while others are on their way. A destination never stalls,
// so there it takes enough slots to keep every thread busy, if what they hold is modest.
int64_t Request::SlotCount() const {
  if (destination_.empty()) return bands_ ? Bands::kSlots : ResultStream::kStreamSlots;
  const int64_t affordable = engine().admission->limits().memory_bytes / 8 /
                             std::max<int64_t>(cost_.demand.memory_bytes, 1);
  return std::max(ResultStream::kStreamSlots,
                  std::min(int64_t{2} * engine().scheduler.compute_threads(), affordable));
}

int64_t Request::TaskCount() const { return cost_.is_serial || IsOneSlot() ? 1 : SlotCount(); }

Demand Request::DemandOfResults() const {
  const BufferPool& buffers = engine().buffers;
  const int64_t bytes = job_->byte_count();
  const bool is_one_message = bytes <= buffers.buffer_bytes();
  Demand demand = cost_.demand;
  if (destination_.empty() && bytes > kMaxBriefSentBytes)
    demand.work = std::max(demand.work, Work::kCompute);
  demand.if_busy = IfBusy::kQueue;
  if (!is_one_message) demand.memory_bytes *= TaskCount();
  if (!destination_.empty()) return demand;
  if (bands_) {
    demand.memory_bytes += bands_->memory_bytes();
  } else if (is_one_message || IsOneSlot()) {
    demand.memory_bytes += std::max(bytes, buffers.Footprint(bytes));
  } else {
    const int64_t messages = bytes / buffers.buffer_bytes() + 1;
    demand.memory_bytes += buffers.buffer_bytes() *
                           (goal_ == Goal::kCollect ? messages : std::min(messages, SlotCount()));
  }
  return demand;
}

absl::Status Request::AdmitResults() {
  CutIntoBands();
  return Then(DemandOfResults(), [this] { return StartResults(); });
}

absl::Status Request::StartResults() {
  if (bands_ && destination_.empty()) bands_->ReserveSpool();
  const Work work = DemandOfResults().work;
  const bool is_shared = !destination_.empty() && work == Work::kCompute && cost_.band_bytes == 0 &&
                         cost_.demand.memory_bytes == 0;
  const ResultStream::Options options{.work = work,
                                      .wanted = wanted_,
                                      .max_slots = SlotCount(),
                                      .max_tasks = is_shared ? 1 : TaskCount(),
                                      .bands = bands_ ? &*bands_ : nullptr,
                                      .is_one_slot = IsOneSlot(),
                                      .cuts_slots = goal_ != Goal::kCollect,
                                      .destination = destination_,
                                      .reports_progress = goal_ != Goal::kCollect,
                                      .is_shared = is_shared};
  results_.emplace(call(), *job_, options, sink_).Start();
  return absl::OkStatus();
}

}  // namespace tensorslice::server
