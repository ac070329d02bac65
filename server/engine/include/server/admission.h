// Decides which calls the server takes on. Each holds a ticket for the memory that it may use, and
// tickets never add up to more than the limit.
//
// A call that must wait for memory, or for the threads to catch up, does so in one bounded queue,
// first come, first served. Waiting here costs nothing, whereas work that is started too soon makes
// every running call late.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace tensorslice::server {

struct AdmissionLimits {
  int64_t memory_bytes = 0;
  size_t queue_length = 1024;
  absl::Duration wait = absl::Seconds(5);
  absl::Duration backlog = absl::Milliseconds(50);
  // For a call that has waited all of `wait`. A few slow streams can keep the usual backlog filled
  // for minutes, and must not shut out all others.
  absl::Duration last_chance_backlog = absl::Milliseconds(500);
  int64_t spool_bytes = 0;
};

// "The server is overloaded: `cause`", with a delay after which to try again.
absl::Status Overload(std::string_view cause);

// Thread-safe. Must be owned by a shared_ptr, which its tickets share.
//
// Memory that is taken now gives kOverloaded, and an amount that could never fit kLimitExceeded.
// The last eighth of the limit is kept for tickets of up to kSmallBytes, so that bulk transfers
// cannot shut out small calls.
class Admission : public std::enable_shared_from_this<Admission> {
 public:
  static constexpr int64_t kSmallBytes = int64_t{256} << 10U;

  // Gives its bytes back when it is destroyed, on any thread.
  class Ticket {
   public:
    explicit Ticket(std::shared_ptr<Admission> issuer) : issuer_(std::move(issuer)) {}
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() { issuer_->Release(*this); }

   private:
    friend Admission;
    const std::shared_ptr<Admission> issuer_;
    int64_t bytes_ = 0;  // Guarded by the issuer's mutex, like the next.
    int64_t spool_bytes_ = 0;
  };

  struct Waiter {
    std::shared_ptr<Ticket> ticket;
    int64_t bytes = 0;  // To add to the ticket.
    absl::Time deadline = absl::InfiniteFuture();
    std::stop_token stop;
    std::function<absl::Duration()> backlog;  // Of the threads that it needs. Called under a lock.
    // Called once. With OK, that is wherever a ticket was dropped, so it should only post a task.
    // With an error, it is from Await or Review.
    std::function<void(const absl::Status&)> done;
  };

  explicit Admission(const AdmissionLimits& limits) : limits_(limits) {}

  // A ticket for no bytes yet.
  std::shared_ptr<Ticket> Issue() { return std::make_shared<Ticket>(shared_from_this()); }

  // Adds bytes to the ticket now, ahead of the queue, or fails.
  absl::Status Reserve(Ticket& ticket, int64_t bytes);

  // The same for room on the disk that holds large inputs.
  absl::Status ReserveSpool(Ticket& ticket, int64_t bytes);

  // Adds them in turn. A waiter gives up after half the time to its deadline, so that what is
  // admitted can still finish, and what is refused can try elsewhere.
  void Await(Waiter waiter);

  // Dismisses those that were stopped or have waited too long, and admits those that now can be.
  // Call it several times a second.
  void Review(absl::Time now);

  int64_t memory_limit() const { return limits_.memory_bytes; }
  int64_t reserved_bytes() const;
  int64_t spool_limit() const { return limits_.spool_bytes; }
  int64_t spooled_bytes() const;
  size_t queue_length() const;

 private:
  struct Queued : Waiter {
    absl::Time until;
  };

  absl::Status LastChance(const Queued& waiter);
  int64_t CeilingFor(int64_t ticket_bytes) const;
  absl::Status CheckCouldFit(const Ticket& ticket, int64_t bytes) const;
  bool TryAdd(Ticket& ticket, int64_t bytes);
  void Release(const Ticket& ticket);
  void AdmitWaiters(std::unique_lock<std::mutex> lock);

  const AdmissionLimits limits_;
  mutable std::mutex mutex_;
  int64_t reserved_bytes_ = 0;
  int64_t spooled_bytes_ = 0;
  std::deque<Queued> queue_;
};

}  // namespace tensorslice::server
