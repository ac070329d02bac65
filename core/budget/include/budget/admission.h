// Decides which calls the server takes on. Each holds a ticket for what it may use, and tickets
// never add up to more than the limits.
//
// A call that must wait for memory, or for the threads to catch up, does so in one bounded queue,
// first come, first served. Waiting here costs nothing, whereas work that is started too soon makes
// every running call late. A waiter already holds its request and its plan. If such holdings are
// all that keeps the first waiter out, later waiters give theirs up and are told to try again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <stop_token>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "budget/demand.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice {

struct AdmissionLimits {
  int64_t memory_bytes = 0;
  size_t queue_length = 1024;
  absl::Duration wait = absl::Seconds(5);
  absl::Duration backlog = absl::Milliseconds(50);
  // This applies to a call that has waited all of `wait`. A few slow streams can keep the usual
  // backlog filled for minutes, and must not shut out all others.
  absl::Duration last_chance_backlog = absl::Milliseconds(500);
  int64_t spool_bytes = 0;
  int64_t open_files = 0;
};

// Returns "the server is overloaded: `cause`", with a delay after which to try again.
absl::Status Overload(std::string_view cause);

// Thread-safe. Must be owned by a shared_ptr, which its tickets share.
//
// What others hold now gives kOverloaded, and what could never fit gives kLimitExceeded. The last
// eighth of the memory is kept for tickets of up to kSmallBytes, so that bulk transfers cannot shut
// out small calls.
class Admission : public std::enable_shared_from_this<Admission> {
 public:
  static constexpr int64_t kSmallBytes = int64_t{256} << 10U;

  enum class Holder : uint8_t { kCall, kCache };

  struct Usage {
    int64_t memory_bytes = 0;
    int64_t cached_bytes = 0;  // Part of memory_bytes.
    int64_t spool_bytes = 0;
    int64_t open_files = 0;
  };

  // A ticket gives back all that it holds when it is destroyed, which may be on any thread.
  class Ticket {
   public:
    Ticket(std::shared_ptr<Admission> issuer, Holder holder)
        : issuer_(std::move(issuer)), holder_(holder) {}
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() { issuer_->Release(*this, held_); }

    // Adds the demand's amounts now, ahead of the queue, or adds nothing and fails.
    absl::Status Reserve(const Demand& demand) { return issuer_->Reserve(*this, demand); }

    // Gives back memory that Reserve has added.
    void Return(int64_t memory_bytes) { issuer_->Release(*this, {.memory_bytes = memory_bytes}); }

    const AdmissionLimits& limits() const { return issuer_->limits(); }

   private:
    friend Admission;
    const std::shared_ptr<Admission> issuer_;
    const Holder holder_;
    Usage held_;  // The issuer's mutex guards it.
  };

  struct Waiter {
    std::shared_ptr<Ticket> ticket;
    int64_t bytes = 0;  // This much memory is to be added to the ticket.
    absl::Time deadline = absl::InfiniteFuture();
    std::stop_token stop;
    // Tells how far behind the waiter's threads are. Called under a lock.
    std::function<absl::Duration()> backlog;
    // Called once. With OK, the call comes from wherever a ticket was dropped, so it should only
    // post a task.
    std::function<void(const absl::Status&)> done;
  };

  explicit Admission(const AdmissionLimits& limits) : limits_(limits) {}

  // Returns a ticket that holds nothing yet.
  std::shared_ptr<Ticket> Issue(Holder holder = Holder::kCall) {
    return std::make_shared<Ticket>(shared_from_this(), holder);
  }

  // `evict` drops one cached value, or returns false. It is called whenever that helps a ticket
  // and no earlier evictor does, and may drop tickets of Holder::kCache only. Add all before the
  // first ticket is issued.
  void AddEvictor(std::function<bool()> evict) { evictors_.push_back(std::move(evict)); }

  // Adds the waiter's bytes in turn. The waiter gives up after half the time to its deadline, so
  // that what is admitted can still finish, and what is refused can try elsewhere.
  void Await(Waiter waiter);

  // Dismisses waiters that were stopped or have waited too long, and admits those that now can be.
  // Call it several times a second.
  void ReviewQueue(absl::Time now);

  const AdmissionLimits& limits() const { return limits_; }
  Usage usage() const;
  size_t queue_length() const;

 private:
  struct Queued : Waiter {
    absl::Time until;
  };

  absl::Status Reserve(Ticket& ticket, const Demand& demand) ABSL_LOCKS_EXCLUDED(mutex_);
  void Release(Ticket& ticket, Usage amounts) ABSL_LOCKS_EXCLUDED(mutex_);
  void AdmitWaiters() ABSL_LOCKS_EXCLUDED(mutex_);
  bool Evict() const ABSL_LOCKS_EXCLUDED(mutex_);
  int64_t CeilingFor(int64_t ticket_bytes) const;
  absl::Status CheckCouldFit(const Ticket& ticket, const Demand& demand) const;

  // Returns how much memory must be freed before `bytes` can be added to the ticket, if positive.
  int64_t Shortfall(const Ticket& ticket, int64_t bytes) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Returns the last waiter, other than the first, that holds much, if the first could not be
  // admitted even after every running call had ended. Otherwise it returns the queue's end.
  std::deque<Queued>::iterator FindWaiterInTheWay() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Add(Ticket& ticket, const Demand& demand) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const AdmissionLimits limits_;
  std::vector<std::function<bool()>> evictors_;
  mutable Mutex eviction_mutex_;
  mutable Mutex mutex_;
  Usage usage_ ABSL_GUARDED_BY(mutex_);
  std::deque<Queued> queue_ ABSL_GUARDED_BY(mutex_);
};

using Ticket = Admission::Ticket;

// Memory that one piece of work adds to its call's ticket, and gives back when it ends. Use it from
// one thread at a time.
class Loan {
 public:
  // `ticket` must outlive the loan, and already covers the first `covered_bytes`.
  explicit Loan(Ticket& ticket, int64_t covered_bytes = 0)
      : ticket_(ticket), granted_bytes_(covered_bytes), covered_bytes_(covered_bytes) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  // Makes room for `bytes` in all, or leaves the loan as it is and fails.
  absl::Status GrowTo(int64_t bytes);

 private:
  Ticket& ticket_;
  int64_t granted_bytes_;
  const int64_t covered_bytes_;
};

}  // namespace tensorslice
