#include "server/result_stream.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "absl/time/clock.h"
#include "budget/stop_scope.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

// The kernels write a piece of this size past the caches.
constexpr int64_t kStreamedPieceBytes = (int64_t{8} << 20U) + (256 << 10);
constexpr int64_t kLeastPieceBytes = 256 << 10;  // Less is not worth waking a thread.

// Has each of the context's workers write whole pieces. Were the kernels to split the work instead,
// oneTBB's threads would join and leave the arena between pieces, and keep ours waiting.
absl::Status WriteInPieces(const Job& job, int64_t begin, std::span<std::byte> out,
                           const ReadContext& context) {
  const int64_t bytes = std::ssize(out);
  const int64_t threads = std::clamp<int64_t>(bytes / kLeastPieceBytes, 1, context.workers.size());
  const int64_t count = std::max<int64_t>(bytes / kStreamedPieceBytes / threads, 1) * threads;
  const auto start_of = [&](int64_t piece) {
    return job.ElementStart(begin + bytes * piece / count);
  };
  return context.workers.ForEach(count, [&](int64_t piece) {
    const int64_t start = start_of(piece);
    return job.Write(start, out.subspan(start - begin, start_of(piece + 1) - start), context);
  });
}

}  // namespace

// A stream that resumes inside an element computes all of it, and sends the rest.
ResultStream::ResultStream(const CallContext& call, const Job& job, const Options& options,
                           ResultSink& sink)
    : call_(call),
      job_(job),
      options_(options),
      sink_(sink),
      slotted_bytes_(job.ElementStart(options.wanted.begin)),
      delivered_bytes_(options.wanted.begin) {}

void ResultStream::Start() {
  MutexLock lock(mutex_);
  assert(slots_.empty());
  Slot& first = AddSlot();
  PostMoreSlots();
  lock.Unlock();
  Compute(first);
}

void ResultStream::OnDelivered(bool ok) {
  MutexLock lock(mutex_);
  assert(delivering_);
  delivering_ = false;
  if (!std::exchange(is_delivery_a_report_, false) && delivered_bytes_ == slots_.front().end)
    slots_.pop_front();
  if (!ok || call_.stop.stop_requested()) error_.Update(absl::CancelledError());
  if (error_.ok()) PostMoreSlots();
  Advance(lock);
}

int64_t ResultStream::SlotEnd(int64_t begin) const {
  if (options_.bands != nullptr) return options_.bands->EndOf(begin);
  if (options_.is_one_slot) return job_.byte_count();
  const int64_t bytes = std::ssize(options_.destination);
  // A shared slot ends after a few milliseconds, so that other calls get the threads.
  const int64_t pieces = options_.is_shared ? 4 * call_.engine.scheduler.compute_threads() : 1;
  const int64_t slots =
      std::max<int64_t>(bytes / (pieces * kStreamedPieceBytes), options_.is_shared ? 1 : 0);
  return job_.MessageEnd(begin, slots == 0 ? call_.engine.buffers.buffer_bytes()
                                           : bytes / slots + int64_t{sizeof(Element)});
}

ResultStream::Slot& ResultStream::AddSlot() {
  const int64_t end = SlotEnd(slotted_bytes_);
  ++tasks_;
  return slots_.emplace_back(Slot{std::exchange(slotted_bytes_, end), end});
}

void ResultStream::PostMoreSlots() {
  while (slotted_bytes_ < options_.wanted.end && std::ssize(slots_) < options_.max_slots &&
         tasks_ < options_.max_tasks) {
    call_.engine.scheduler.Post(std::max(options_.work, Work::kCompute),
                                [this, &slot = AddSlot()] { Compute(slot); });
  }
}

absl::StatusOr<SharedBytes> ResultStream::MemoryFor(const Slot& slot) const {
  const int64_t bytes = slot.end - slot.begin;
  if (!options_.destination.empty())
    return SharedBytes{call_.ticket, options_.destination.subspan(slot.begin, bytes)};
  if (options_.bands != nullptr) return options_.bands->MemoryFor(bytes);
  const BufferPool& pool = call_.engine.buffers;
  return (bytes <= pool.buffer_bytes() ? pool : BufferPool()).Acquire(bytes, call_.ticket);
}

void ResultStream::Compute(Slot& slot) {
  SharedBytes data;
  const absl::Status status = CatchExceptions([&]() -> absl::Status {
    if (call_.stop.stop_requested()) return absl::CancelledError();
    const StopScope scope(call_.stop.get_token());
    TS_ASSIGN_OR_RETURN(data, MemoryFor(slot));
    const Scheduler& scheduler = call_.engine.scheduler;
    const ReadContext context{.backend = scheduler.BackendFor(options_.work),
                              .ticket = *call_.ticket,
                              .workers = scheduler.WorkersFor(options_.work),
                              .waiters = scheduler.WaitersFor(options_.work),
                              .on_progress = [this](int64_t elements) { NoteProgress(elements); }};
    return options_.is_shared ? WriteInPieces(job_, slot.begin, data.bytes, context)
                              : job_.Write(slot.begin, data.bytes, context);
  });
  MutexLock lock(mutex_);
  --tasks_;
  error_.Update(status);
  slot.data = std::move(data);
  if (error_.ok()) PostMoreSlots();
  if (!options_.destination.empty() && error_.ok()) DropPlacedSlots();
  Advance(lock);
}

void ResultStream::NoteProgress(int64_t elements) {
  constexpr absl::Duration kBetweenReports = absl::Milliseconds(250);
  const absl::Time now = absl::Now();
  MutexLock lock(mutex_);
  summarized_elements_ += elements;
  if (!next_report_) next_report_ = now + kBetweenReports;
  if (!options_.reports_progress || delivering_ || !error_.ok() || now < *next_report_) return;
  next_report_ = now + kBetweenReports;
  delivering_ = is_delivery_a_report_ = true;
  const int64_t total = job_.SummarizedElements();
  const SummaryProgress progress{std::min(summarized_elements_, total), total};
  lock.Unlock();
  sink_.OnProgress(progress);
}

// Leaves in front a slot that is still being computed, or else the last one with nothing to
// deliver.
void ResultStream::DropPlacedSlots() {
  while (slots_.front().data.owner && slots_.front().end < options_.wanted.end) {
    slots_.pop_front();
    PostMoreSlots();
  }
  if (slots_.front().data.owner) delivered_bytes_ = options_.wanted.end;
}

// The sink is called without the lock, because it may answer at once. Nothing may follow that call.
void ResultStream::Advance(MutexLock& lock) {
  if (delivering_ || (error_.ok() ? !slots_.front().data.owner : tasks_ > 0)) return;
  delivering_ = true;
  ResultSink& sink = sink_;
  if (!error_.ok()) {
    const absl::Status error = error_;
    lock.Unlock();
    return sink.OnEnd(error);
  }
  const Slot& slot = slots_.front();
  const int64_t begin = delivered_bytes_;
  const int64_t message_end = job_.MessageEnd(std::max(slot.begin, job_.ElementStart(begin)),
                                              call_.engine.buffers.buffer_bytes());
  delivered_bytes_ =
      std::min({slot.end, options_.wanted.end, options_.cuts_slots ? message_end : slot.end});
  OutputMessage message{
      begin,
      {slot.data.owner, slot.data.bytes.subspan(begin - slot.begin, delivered_bytes_ - begin)}};
  const bool is_last = delivered_bytes_ == options_.wanted.end;
  assert(!is_last || tasks_ == 0);
  lock.Unlock();
  is_last ? sink.OnEnd(std::move(message)) : sink.OnMessage(std::move(message));
}

}  // namespace tensorslice::server
