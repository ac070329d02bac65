#include "budget/admission.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "absl/time/clock.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice {
namespace {

// Whether no other call holds any memory. Cached values that cannot be evicted are then in the use
// of this call, so waiting or trying again frees nothing.
bool IsAlone(const Admission::Usage& own, const Admission::Usage& all) {
  return own.memory_bytes == all.memory_bytes - all.cached_bytes;
}

absl::Status TooLargeForOneCall(int64_t bytes, int64_t ceiling) {
  return Error(
      ErrorReason::kLimitExceeded,
      "the call needs %s of memory, and --memory-limit leaves one call %s; send it in parts",
      FormatBytes(bytes), FormatBytes(ceiling));
}

}  // namespace

absl::Status Overload(std::string_view cause) {
  constexpr std::chrono::milliseconds kRetryDelay{100};
  return WithDetails(
      Error(ErrorReason::kOverloaded, "the server is overloaded: %s; try again shortly", cause),
      {.reason = ErrorReason::kOverloaded, .retry_delay = kRetryDelay});
}

absl::Status Admission::Reserve(Ticket& ticket, const Demand& demand) {
  if (demand.memory_bytes == 0 && demand.spool_bytes == 0 && demand.open_files == 0)
    return absl::OkStatus();
  for (bool may_evict = true;;) {
    MutexLock lock(mutex_);
    TS_RETURN_IF_ERROR(CheckCouldFit(ticket, demand));
    if (demand.spool_bytes > limits_.spool_bytes - usage_.spool_bytes) {
      return Overload("other calls hold all the disk that --spool-limit allows");
    }
    if (demand.open_files > limits_.open_files - usage_.open_files)
      return Overload("too many files are open");
    const int64_t shortfall = Shortfall(ticket, demand.memory_bytes);
    if (shortfall <= 0 || demand.memory_bytes == 0) {
      Add(ticket, demand);
      return absl::OkStatus();
    }
    if (may_evict && shortfall <= usage_.cached_bytes - ticket.held_.cached_bytes) {
      lock.Unlock();
      may_evict = Evict();
    } else if (ticket.holder_ == Holder::kCall && IsAlone(ticket.held_, usage_)) {
      const int64_t total = usage_.memory_bytes + demand.memory_bytes;
      return TooLargeForOneCall(total, total - shortfall);
    } else {
      return Overload("other calls hold all the memory that --memory-limit allows");
    }
  }
}

// One thread evicts at a time, so that finding nothing means that all that can be freed has been.
bool Admission::Evict() const {
  const MutexLock lock(eviction_mutex_);
  return std::ranges::any_of(evictors_, [](const auto& evict) { return evict(); });
}

void Admission::Await(Waiter waiter) {
  const absl::Time now = absl::Now();
  const absl::Time until = now + std::min(limits_.wait, (waiter.deadline - now) / 2);
  MutexLock lock(mutex_);
  absl::Status refusal = CheckCouldFit(*waiter.ticket, {.memory_bytes = waiter.bytes});
  if (refusal.ok() && queue_.size() >= limits_.queue_length)
    refusal = Overload("its queue is full");
  if (!refusal.ok()) {
    lock.Unlock();
    return waiter.done(refusal);
  }
  queue_.push_back({std::move(waiter), until});
  lock.Unlock();
  AdmitWaiters();
}

void Admission::ReviewQueue(absl::Time now) {
  std::deque<Queued> dismissed;
  MutexLock lock(mutex_);
  for (Queued& waiter : std::exchange(queue_, {})) {
    const bool stays = now < waiter.until && !waiter.stop.stop_requested();
    (stays ? queue_ : dismissed).push_back(std::move(waiter));
  }
  lock.Unlock();
  AdmitWaiters();
  for (const Queued& waiter : dismissed) {
    if (waiter.stop.stop_requested()) {
      waiter.done(absl::CancelledError());
    } else if (waiter.deadline - waiter.until > limits_.wait &&
               waiter.backlog() < limits_.last_chance_backlog) {
      waiter.done(Reserve(*waiter.ticket, {.memory_bytes = waiter.bytes}));
    } else {
      waiter.done(Overload("the call waited, and got no turn"));
    }
  }
}

Admission::Usage Admission::usage() const {
  const MutexLock lock(mutex_);
  return usage_;
}

size_t Admission::queue_length() const {
  const MutexLock lock(mutex_);
  return queue_.size();
}

int64_t Admission::CeilingFor(int64_t ticket_bytes) const {
  return limits_.memory_bytes - (ticket_bytes > kSmallBytes ? limits_.memory_bytes / 8 : 0);
}

absl::Status Admission::CheckCouldFit(const Ticket& ticket, const Demand& demand) const {
  if (demand.spool_bytes > limits_.spool_bytes) {
    return Error(
        ErrorReason::kLimitExceeded,
        "the inputs take %s, and --spool-limit allows %s; upload them, or send them in parts",
        FormatBytes(demand.spool_bytes), FormatBytes(limits_.spool_bytes));
  }
  const int64_t total = ticket.held_.memory_bytes + demand.memory_bytes;
  // A cached value is made for a call, which holds something too.
  const bool is_cached = ticket.holder_ == Holder::kCache;
  if (total + (is_cached ? kSmallBytes : 0) <= CeilingFor(total)) return absl::OkStatus();
  if (is_cached) {
    return Error(ErrorReason::kLimitExceeded,
                 "its names take more than the %s that --memory-limit leaves",
                 FormatBytes(CeilingFor(total)));
  }
  return TooLargeForOneCall(total, CeilingFor(total));
}

int64_t Admission::Shortfall(const Ticket& ticket, int64_t bytes) const {
  return usage_.memory_bytes + bytes - CeilingFor(ticket.held_.memory_bytes + bytes);
}

void Admission::Add(Ticket& ticket, const Demand& demand) {
  for (Usage* usage : {&usage_, &ticket.held_}) {
    usage->memory_bytes += demand.memory_bytes;
    usage->cached_bytes += ticket.holder_ == Holder::kCache ? demand.memory_bytes : 0;
    usage->spool_bytes += demand.spool_bytes;
    usage->open_files += demand.open_files;
  }
  assert(usage_.memory_bytes >= 0 && usage_.memory_bytes <= limits_.memory_bytes);
}

void Admission::Release(Ticket& ticket, Usage amounts) {
  MutexLock lock(mutex_);
  Add(ticket, {.memory_bytes = -amounts.memory_bytes,
               .spool_bytes = -amounts.spool_bytes,
               .open_files = -amounts.open_files});
  // Whoever evicts a cached value goes on to use its room.
  if (queue_.empty() || ticket.holder_ == Holder::kCache) return;
  lock.Unlock();
  AdmitWaiters();
}

std::deque<Admission::Queued>::iterator Admission::FindWaiterInTheWay() {
  int64_t held = 0;
  auto last_large = queue_.end();
  for (auto waiter = queue_.begin(); waiter != queue_.end(); ++waiter) {
    held += waiter->ticket->held_.memory_bytes;
    if (waiter != queue_.begin() && waiter->ticket->held_.memory_bytes > kSmallBytes)
      last_large = waiter;
  }
  // With no call running, the cached values that are left are in the use of the waiters.
  const bool is_stuck = IsAlone({.memory_bytes = held}, usage_);
  const int64_t needed = queue_.front().bytes + held;
  return is_stuck || needed > CeilingFor(needed) ? last_large : queue_.end();
}

// Waiters are admitted one at a time, since each one's work adds to the backlog. A small one may
// pass those that lack memory, because it can use the part that they cannot.
void Admission::AdmitWaiters() {
  const auto is_small = [](const Waiter& waiter) {
    return waiter.ticket->held_.memory_bytes + waiter.bytes <= kSmallBytes;
  };
  for (bool may_evict = true;;) {
    MutexLock lock(mutex_);
    if (queue_.empty() || queue_.front().backlog() > limits_.backlog) return;
    auto next = queue_.begin();
    if (const int64_t shortfall = Shortfall(*next->ticket, next->bytes); shortfall > 0) {
      if (may_evict && shortfall <= usage_.cached_bytes) {
        lock.Unlock();
        may_evict = Evict();
        continue;
      }
      const bool is_alone = IsAlone(next->ticket->held_, usage_);
      const int64_t total = usage_.memory_bytes + next->bytes;
      if (const auto in_the_way = is_alone ? next : FindWaiterInTheWay();
          in_the_way != queue_.end()) {
        const Queued dismissed = std::move(*in_the_way);
        queue_.erase(in_the_way);
        lock.Unlock();
        dismissed.done(is_alone ? TooLargeForOneCall(total, total - shortfall)
                                : Overload("earlier calls need the memory that this one holds"));
        continue;
      }
      next = std::ranges::find_if(queue_, is_small);
      if (next == queue_.end() || Shortfall(*next->ticket, next->bytes) > 0) return;
    }
    Add(*next->ticket, {.memory_bytes = next->bytes});
    const Queued waiter = std::move(*next);
    queue_.erase(next);
    lock.Unlock();
    waiter.done(absl::OkStatus());
  }
}

Loan::~Loan() {
  if (granted_bytes_ > covered_bytes_) ticket_.Return(granted_bytes_ - covered_bytes_);
}

// The loan grows in steps, since each takes the lock that all calls share.
absl::Status Loan::GrowTo(int64_t bytes) {
  constexpr int64_t kLeastStepBytes = 64 << 10;
  if (bytes <= granted_bytes_) return absl::OkStatus();
  const int64_t step = std::max(bytes - granted_bytes_, kLeastStepBytes);
  TS_RETURN_IF_ERROR(ticket_.Reserve({.memory_bytes = step}));
  granted_bytes_ += step;
  return absl::OkStatus();
}

}  // namespace tensorslice
