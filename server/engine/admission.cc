#include "server/admission.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {

absl::Status Overload(std::string_view cause) {
  constexpr std::chrono::milliseconds kRetryDelay{100};
  return WithDetails(
      Error(ErrorReason::kOverloaded, "the server is overloaded: %s; try again shortly", cause),
      {.reason = ErrorReason::kOverloaded, .retry_delay = kRetryDelay});
}

absl::Status Admission::Reserve(Ticket& ticket, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  TS_RETURN_IF_ERROR(CheckCouldFit(ticket, bytes));
  if (TryAdd(ticket, bytes)) return absl::OkStatus();
  return Overload("other calls hold all the memory that --memory-limit allows");
}

absl::Status Admission::ReserveSpool(Ticket& ticket, int64_t bytes) {
  if (bytes > limits_.spool_bytes) {
    return Error(
        ErrorReason::kLimitExceeded,
        "the inputs take %s, and --spool-limit allows %s; upload them, or send them in parts",
        FormatBytes(bytes), FormatBytes(limits_.spool_bytes));
  }
  const std::lock_guard lock(mutex_);
  if (bytes > limits_.spool_bytes - spooled_bytes_) {
    return Overload("other calls hold all the disk that --spool-limit allows");
  }
  spooled_bytes_ += bytes;
  ticket.spool_bytes_ += bytes;
  return absl::OkStatus();
}

void Admission::Await(Waiter waiter) {
  const absl::Time now = absl::Now();
  const absl::Time until = now + std::min(limits_.wait, (waiter.deadline - now) / 2);
  std::unique_lock lock(mutex_);
  absl::Status refusal = CheckCouldFit(*waiter.ticket, waiter.bytes);
  if (refusal.ok() && queue_.size() >= limits_.queue_length)
    refusal = Overload("its queue is full");
  if (!refusal.ok()) {
    lock.unlock();
    return waiter.done(refusal);
  }
  queue_.push_back({std::move(waiter), until});
  AdmitWaiters(std::move(lock));
}

void Admission::Review(absl::Time now) {
  std::deque<Queued> dismissed;
  std::unique_lock lock(mutex_);
  for (Queued& waiter : std::exchange(queue_, {})) {
    const bool stays = now < waiter.until && !waiter.stop.stop_requested();
    (stays ? queue_ : dismissed).push_back(std::move(waiter));
  }
  AdmitWaiters(std::move(lock));
  for (const Queued& waiter : dismissed) waiter.done(LastChance(waiter));
}

absl::Status Admission::LastChance(const Queued& waiter) {
  if (waiter.stop.stop_requested()) return absl::CancelledError();
  if (waiter.deadline - waiter.until > limits_.wait &&
      waiter.backlog() < limits_.last_chance_backlog) {
    return Reserve(*waiter.ticket, waiter.bytes);
  }
  return Overload("the call waited, and got no turn");
}

int64_t Admission::reserved_bytes() const {
  const std::lock_guard lock(mutex_);
  return reserved_bytes_;
}

int64_t Admission::spooled_bytes() const {
  const std::lock_guard lock(mutex_);
  return spooled_bytes_;
}

size_t Admission::queue_length() const {
  const std::lock_guard lock(mutex_);
  return queue_.size();
}

int64_t Admission::CeilingFor(int64_t ticket_bytes) const {
  return limits_.memory_bytes - (ticket_bytes > kSmallBytes ? limits_.memory_bytes / 8 : 0);
}

absl::Status Admission::CheckCouldFit(const Ticket& ticket, int64_t bytes) const {
  const int64_t total = ticket.bytes_ + bytes;
  if (total <= CeilingFor(total)) return absl::OkStatus();
  return Error(
      ErrorReason::kLimitExceeded,
      "the call needs %s of memory, and --memory-limit leaves one call %s; send it in parts",
      FormatBytes(total), FormatBytes(CeilingFor(total)));
}

bool Admission::TryAdd(Ticket& ticket, int64_t bytes) {
  if (bytes > CeilingFor(ticket.bytes_ + bytes) - reserved_bytes_) return false;
  reserved_bytes_ += bytes;
  ticket.bytes_ += bytes;
  return true;
}

void Admission::Release(const Ticket& ticket) {
  std::unique_lock lock(mutex_);
  reserved_bytes_ -= ticket.bytes_;
  spooled_bytes_ -= ticket.spool_bytes_;
  AdmitWaiters(std::move(lock));
}

// One at a time, since each one's work adds to the backlog. A small waiter may pass those
// that lack memory, because it can use the part that they cannot.
void Admission::AdmitWaiters(std::unique_lock<std::mutex> lock) {
  while (!queue_.empty() && queue_.front().backlog() <= limits_.backlog) {
    auto next = queue_.begin();
    if (!TryAdd(*next->ticket, next->bytes)) {
      next = std::ranges::find_if(queue_, [](const Waiter& waiter) {
        return waiter.ticket->bytes_ + waiter.bytes <= kSmallBytes;
      });
      if (next == queue_.end() || !TryAdd(*next->ticket, next->bytes)) return;
    }
    {
      const Queued admitted = std::move(*next);
      queue_.erase(next);
      lock.unlock();
      admitted.done(absl::OkStatus());
    }
    lock.lock();
  }
}

}  // namespace tensorslice::server
