#include "worker_pool.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "budget/stop_scope.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::hdf5 {
namespace {

constexpr int64_t kMebibyte = int64_t{1} << 20U;
// With one ordinary worker, these fit into an eighth of the lowest --memory-limit.
constexpr int64_t kHelperBytes = 5 * kMebibyte / 2;     // With its spare worker.
constexpr int64_t kBytesBesideAnAllowance = kMebibyte;  // Pages copied from the helper.
constexpr size_t kMaxIdle = 8;

}  // namespace

WorkerPool::WorkerPool(std::shared_ptr<Admission> admission, int cores)
    : admission_(std::move(admission)),
      ordinary_bytes_(
          std::clamp(admission_->limits().memory_bytes / 128, 4 * kMebibyte, 32 * kMebibyte)),
      largest_bytes_(std::min(admission_->limits().memory_bytes / 2, 1024 * kMebibyte)),
      max_ordinary_(std::clamp<int64_t>(
          admission_->limits().memory_bytes / 4 / (ordinary_bytes_ + kBytesBesideAnAllowance), 1,
          32)),
      cores_(cores) {}

absl::StatusOr<Answer> WorkerPool::Ask(Question question, const Blob& blob,
                                       const format::HeaderSource& file) {
  const std::string& fingerprint = blob.description().fingerprint;
  // What is fetched ahead waits in the cache of headers, which has half of the memory.
  const int64_t anticipated_reads =
      blob.is_far() ? admission_->limits().memory_bytes / 4 / kReadBytes : 0;
  // Most of a small file's metadata is at its start, which therefore comes unasked.
  const int64_t start_bytes = std::min(file.size(), (blob.is_far() ? 1 : 3) * kReadBytes);
  // Unless workers wait for a network, more of them than cores only cost a call their forks.
  const int64_t max_for_a_call = blob.is_far() ? max_ordinary_ : cores_ + 1;
  int64_t allowance = ordinary_bytes_;
  for (bool is_retry = false;; is_retry = true) {
    TS_ASSIGN_OR_RETURN(std::optional<Member> member,
                        Take(fingerprint, allowance, max_for_a_call, is_retry));
    std::optional<Member> kept;
    const absl::Cleanup give_back = [&, allowance] {
      member.reset();
      GiveBack(std::move(kept), allowance);
    };
    if (member->fingerprint != fingerprint) {
      TS_ASSIGN_OR_RETURN(const std::string start, file.Read(0, start_bytes));
      member->has_read_others = !member->fingerprint.empty();
      member->fingerprint = fingerprint;
      member->worker.Open(file.size(), anticipated_reads, start);
    }
    absl::StatusOr<Answer> answer =
        member->worker.Ask(question, file, admission_->Issue(Admission::Holder::kCache));
    const Worker::Health health = member->worker.health();
    if (health == Worker::Health::kSound) {
      if (allowance == ordinary_bytes_) kept = std::move(member);
      return answer;
    }
    if (member->has_read_others) continue;
    if (health == Worker::Health::kSpoiled) return answer;
    if (allowance >= largest_bytes_) {
      return Error(ErrorReason::kLimitExceeded,
                   "libhdf5 needs more than %s for it, and may have half of --memory-limit, up to "
                   "1 GiB",
                   FormatBytes(allowance));
    }
    allowance = std::min(2 * allowance, largest_bytes_);
  }
}

absl::StatusOr<WorkerPool::Member> WorkerPool::Take(const std::string& fingerprint,
                                                    int64_t allowance_bytes, int64_t max_for_a_call,
                                                    bool must_be_fresh) {
  const bool is_ordinary = allowance_bytes == ordinary_bytes_;
  const std::stop_token& call = StopScope::current();
  const std::stop_callback wake(call, [this] {
    const MutexLock lock(mutex_);
    given_back_.notify_all();
  });
  MutexLock lock(mutex_);
  Turns& turns = TurnsFor(allowance_bytes);
  while (true) {
    TS_RETURN_IF_ERROR(StopScope::CheckWanted());
    if (std::ssize(turns) >= (is_ordinary ? max_ordinary_ : 1) ||
        std::ranges::count(turns, call) >= max_for_a_call) {
      lock.Wait(given_back_);
      continue;
    }
    turns.push_back(call);
    if (auto idle = must_be_fresh ? std::nullopt : TakeIdle(fingerprint)) return *std::move(idle);
    if (std::ssize(ordinary_turns_) + std::ssize(idle_) > max_ordinary_) idle_.pop_front();
    const absl::Time last_seen = last_used_;
    const bool is_only_one = is_ordinary && turns.size() == 1;
    lock.Unlock();
    absl::StatusOr<Member> fresh = Recruit(allowance_bytes, is_only_one);
    if (fresh.ok()) return fresh;
    lock.Lock();
    turns.erase(std::ranges::find(turns, call));
    // The memory that is lacking may come back with another worker, or have just done so.
    const bool has_changed = last_used_ != last_seen;
    if (DetailsOf(fresh.status()).reason != ErrorReason::kOverloaded || call.stop_requested() ||
        (!has_changed && !IsBusy())) {
      given_back_.notify_all();
      return fresh;
    }
    if (!has_changed) lock.Wait(given_back_);
  }
}

void WorkerPool::GiveBack(std::optional<Member> member, int64_t allowance_bytes) {
  const MutexLock lock(mutex_);
  Turns& turns = TurnsFor(allowance_bytes);
  turns.erase(std::ranges::find(turns, StopScope::current()));
  last_used_ = absl::Now();
  if (member) {
    member->last_call = StopScope::current();
    member->last_used = last_used_;
    idle_.push_back(*std::move(member));
    if (idle_.size() > kMaxIdle) idle_.pop_front();
  }
  given_back_.notify_all();
}

std::optional<WorkerPool::Member> WorkerPool::TakeIdle(const std::string& fingerprint) {
  const std::stop_token& call = StopScope::current();
  const auto is_of_this_call = [&](const Member& member) {
    return call.stop_possible() && member.last_call == call;
  };
  auto found = std::ranges::find_if(idle_, [&](const Member& member) {
    return member.fingerprint == fingerprint &&
           (!member.has_read_others || is_of_this_call(member));
  });
  if (found == idle_.end()) found = std::ranges::find_if(idle_, is_of_this_call);
  if (found == idle_.end()) return std::nullopt;
  Member taken = std::move(*found);
  idle_.erase(found);
  if (taken.worker.HasGone()) return std::nullopt;
  return taken;
}

absl::StatusOr<WorkerPool::Member> WorkerPool::Recruit(int64_t allowance_bytes, bool is_only_one) {
  TS_ASSIGN_OR_RETURN(Tickets tickets,
                      Reserve(allowance_bytes + kBytesBesideAnAllowance, is_only_one));
  MutexLock lock(mutex_);
  if (helper_ != nullptr && helper_->HasGone()) helper_ = nullptr;
  if (helper_ == nullptr) {
    lock.Unlock();
    TS_ASSIGN_OR_RETURN(Tickets helpers_tickets, Reserve(kHelperBytes, is_only_one));
    lock.Lock();
    if (helper_ == nullptr) {
      spare_.reset();
      TS_ASSIGN_OR_RETURN(helper_, Helper::Start(std::move(helpers_tickets)));
    }
  }
  TS_ASSIGN_OR_RETURN(Worker worker, helper_->Fork(allowance_bytes));
  if (allowance_bytes != ordinary_bytes_) return Member{std::move(tickets), std::move(worker)};
  if (spare_ && !spare_->HasGone()) {
    std::swap(worker, *spare_);
  } else {
    TS_ASSIGN_OR_RETURN(spare_, helper_->Fork(allowance_bytes));
  }
  return Member{std::move(tickets), std::move(worker)};
}

// A call may hold all memory but the eighth that is kept for small tickets, and then need a worker
// to find its chunks. So the only worker is reserved in small tickets.
absl::StatusOr<Tickets> WorkerPool::Reserve(int64_t bytes, bool is_only_one) {
  const int64_t piece = is_only_one ? Admission::kSmallBytes : bytes;
  Tickets tickets;
  for (; bytes > 0; bytes -= piece) {
    TS_RETURN_IF_ERROR(tickets.emplace_back(admission_->Issue(Admission::Holder::kCache))
                           ->Reserve({.memory_bytes = std::min(piece, bytes)}));
  }
  return tickets;
}

bool WorkerPool::EndOneUnusedSince(absl::Time time) {
  const MutexLock lock(mutex_);
  if (!idle_.empty()) {
    if (idle_.front().last_used >= time) return false;
    idle_.pop_front();
    return true;
  }
  if (helper_ == nullptr || IsBusy() || last_used_ >= time) return false;
  spare_.reset();
  helper_ = nullptr;
  return true;
}

}  // namespace tensorslice::hdf5
