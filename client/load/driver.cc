#include "load/driver.h"

#include <sys/prctl.h>

#include <algorithm>
#include <cassert>
#include <chrono>
#include <cmath>
#include <thread>
#include <utility>

#include "random.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::load {
namespace {

constexpr absl::Duration kSnapshotPeriod = absl::Milliseconds(500);
constexpr absl::Duration kLongestSleep = absl::Milliseconds(20);
constexpr absl::Duration kPollPeriod = absl::Milliseconds(1);

// How long past the duration a sender that is behind may go on.
constexpr absl::Duration kOvertime = absl::Seconds(2);

constexpr int kIntervals = 100;
constexpr absl::Duration kShortestInterval = absl::Milliseconds(100);

class RealClock final : public Clock {
 public:
  absl::Duration Now() override {
    return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
  }

  void SleepUntil(absl::Duration time) override {
    // Linux may otherwise wake a thread 50 microseconds late, which would count as latency.
    [[maybe_unused]] thread_local const int precise = prctl(PR_SET_TIMERSLACK, 1UL);
    std::this_thread::sleep_for(absl::ToChronoNanoseconds(time - Now()));
  }
};

// Does the work of Drive. The thread that calls Run sends on schedule, and answers arrive on any
// thread. Times are measured from the start of the run.
class Driver {
 public:
  Driver(const Pace& pace, Target& target, Clock& clock, const std::stop_token& stop,
         absl::FunctionRef<void(const Snapshot&)> on_snapshot)
      : pace_(pace), target_(target), clock_(clock), stop_(stop), on_snapshot_(on_snapshot) {
    result_.interval = std::max(pace.duration / kIntervals, kShortestInterval);
  }

  Measurement Run() && {
    std::visit([this](const auto& loop) { SendAll(loop); }, pace_.loop);
    SleepUntil(pace_.duration);
    const absl::Duration sent_for = std::min(Now(), pace_.duration);
    while (InFlight() > 0) ReportAndSleep(Now() + kPollPeriod);
    const MutexLock lock(mutex_);
    result_.send_lag = std::move(send_lag_);
    result_.held_back = held_back_;
    result_.elapsed = std::max(sent_for, last_answer_);
    for (const auto& [workload, tally] : result_.by_workload) result_.total.Merge(tally);
    return std::move(result_);
  }

 private:
  void SendAll(const ClosedLoop& loop) {
    for (int64_t i = 0; i < loop.concurrency; ++i) Send(Now());
  }

  void SendAll(const OpenLoop& loop) {
    Random arrivals(~pace_.seed);
    absl::Duration room_at;
    // In units of the mean gap, so that constant gaps add up exactly.
    for (double position = 0;; position += loop.poisson ? -std::log1p(-arrivals.Fraction()) : 1) {
      const absl::Duration due = absl::Seconds(position / loop.rate);
      if (due >= pace_.duration) return;
      SleepUntil(due);
      while (InFlight() >= loop.max_in_flight && MaySendLate()) {
        ReportAndSleep(Now() + kPollPeriod);
        room_at = Now();
      }
      if (stop_.stop_requested()) return;
      if (!MaySendLate()) {
        return CountUnsent(absl::ToDoubleSeconds(pace_.duration - due) * loop.rate);
      }
      if (room_at > due) ++held_back_;
      send_lag_.Record(Now() - std::max(due, room_at));
      Send(due);
    }
  }

  bool MaySendLate() const { return !stop_.stop_requested() && Now() < pace_.duration + kOvertime; }

  // Counts the requests that were due but never sent as errors.
  void CountUnsent(double unsent) ABSL_LOCKS_EXCLUDED(mutex_) {
    const int64_t count = std::max<int64_t>(std::llround(unsent), 1);
    const MutexLock lock(mutex_);
    result_.total.errors += count;
    result_.errors["NOT_SENT"] = {count, "the run ended before the backlog did"};
  }

  void Send(absl::Duration due) ABSL_LOCKS_EXCLUDED(mutex_) {
    MutexLock lock(mutex_);
    const int64_t number = CountRequest();
    lock.Unlock();
    SendCounted(number, due);
  }

  // Counts one more request as in flight, and returns its number.
  int64_t CountRequest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ++in_flight_;
    return sent_++;
  }

  void SendCounted(int64_t number, absl::Duration due) ABSL_LOCKS_EXCLUDED(mutex_) {
    target_.Send(number, RandomAt(pace_.seed, number),
                 [this, due](const Answer& answer) { OnAnswer(answer, due); });
  }

  // In a closed loop the caller's next request is counted before the lock is released, because Run
  // may return as soon as it sees none in flight.
  void OnAnswer(const Answer& answer, absl::Duration due) ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::Duration now = Now();
    MutexLock lock(mutex_);
    Record(answer, due, now);
    assert(in_flight_ > 0);
    --in_flight_;
    const bool in_time = now < pace_.duration && !stop_.stop_requested();
    if (!in_time || !std::holds_alternative<ClosedLoop>(pace_.loop)) return;
    const int64_t number = CountRequest();
    lock.Unlock();
    SendCounted(number, now);
  }

  void Record(const Answer& answer, absl::Duration due, absl::Duration now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::Status& status = answer.status;
    const bool interrupted = absl::IsCancelled(status) && stop_.stop_requested();
    const bool failed = !status.ok() && !interrupted;
    if (failed) {
      ErrorGroup& group = result_.errors[absl::StatusCodeToString(status.code())];
      if (group.count++ == 0) group.first_message = std::string(status.message());
    }
    last_answer_ = std::max(last_answer_, now);
    const auto interval = static_cast<size_t>(now / result_.interval);
    if (interval >= result_.timeline.size()) result_.timeline.resize(interval + 1);
    for (Tally* tally : {&result_.by_workload[answer.workload], &result_.by_server[answer.server],
                         &result_.timeline[interval], &recent_}) {
      if (failed) ++tally->errors;
      if (!failed || absl::IsDeadlineExceeded(status)) tally->latency.Record(now - due);
      if (!status.ok()) continue;
      ++tally->requests;
      tally->bytes += answer.bytes;
      if (answer.first_chunk_at) tally->first_chunk.Record(*answer.first_chunk_at - start_ - due);
    }
  }

  // Sleeps until `time`, or until a stop is requested.
  void SleepUntil(absl::Duration time) {
    while (!stop_.stop_requested()) {
      ReportAndSleep(std::min(time, Now() + kLongestSleep));
      if (Now() >= time) return;
    }
  }

  // Reports a snapshot if one is due, and then sleeps without regard to a stop.
  void ReportAndSleep(absl::Duration until) ABSL_LOCKS_EXCLUDED(mutex_) {
    if (const absl::Duration now = Now(); now - last_snapshot_ >= kSnapshotPeriod) {
      MutexLock lock(mutex_);
      const Snapshot snapshot{now, now - last_snapshot_, std::exchange(recent_, {}), in_flight_};
      lock.Unlock();
      last_snapshot_ = now;
      on_snapshot_(snapshot);
    }
    clock_.SleepUntil(start_ + until);
  }

  int64_t InFlight() ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    return in_flight_;
  }

  absl::Duration Now() const { return clock_.Now() - start_; }

  const Pace& pace_;
  Target& target_;
  Clock& clock_;
  const std::stop_token& stop_;
  const absl::FunctionRef<void(const Snapshot&)> on_snapshot_;
  const absl::Duration start_ = clock_.Now();

  // Only the thread that calls Run uses these.
  absl::Duration last_snapshot_;
  Histogram send_lag_;
  int64_t held_back_ = 0;

  Mutex mutex_;
  int64_t sent_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t in_flight_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Duration last_answer_ ABSL_GUARDED_BY(mutex_);
  Tally recent_ ABSL_GUARDED_BY(mutex_);  // The answers since the last snapshot.
  Measurement result_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

Clock& Clock::Real() {
  static RealClock clock;
  return clock;
}

void Tally::Merge(const Tally& other) {
  requests += other.requests;
  bytes += other.bytes;
  errors += other.errors;
  latency.Merge(other.latency);
  first_chunk.Merge(other.first_chunk);
}

double Measurement::PerSecond(int64_t count) const {
  if (elapsed <= absl::ZeroDuration()) return 0;
  return static_cast<double>(count) / absl::ToDoubleSeconds(elapsed);
}

Measurement Drive(const Pace& pace, Target& target, Clock& clock, const std::stop_token& stop,
                  absl::FunctionRef<void(const Snapshot&)> on_snapshot) {
  return Driver(pace, target, clock, stop, on_snapshot).Run();
}

std::optional<double> FindHighestRate(double first, double lowest, double highest,
                                      absl::FunctionRef<std::optional<bool>(double)> holds) {
  constexpr double kCloseEnough = 1.05;
  std::optional<double> held;
  std::optional<double> missed;
  double rate = std::clamp(first, lowest, highest);
  while (const std::optional<bool> verdict = holds(rate)) {
    (*verdict ? held : missed) = rate;
    if (held == highest || missed == lowest) break;
    if (!held || !missed) {
      rate = std::clamp(held ? rate * 2 : rate / 2, lowest, highest);
    } else if (*missed > *held * kCloseEnough) {
      rate = std::sqrt(*held * *missed);
    } else {
      break;
    }
  }
  return held;
}

}  // namespace tensorslice::load
