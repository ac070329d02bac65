#include "load/driver.h"

#include <sys/prctl.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <mutex>
#include <thread>
#include <utility>

#include "random.h"

namespace tensorslice::load {
namespace {

constexpr absl::Duration kPulsePeriod = absl::Milliseconds(500);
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

// Times are from the start of the run.
class Driver {
 public:
  Driver(const Pace& pace, Target& target, Clock& clock, const std::stop_token& stop,
         absl::FunctionRef<void(const Pulse&)> on_pulse)
      : pace_(pace), target_(target), clock_(clock), stop_(stop), on_pulse_(on_pulse) {
    result_.interval = std::max(pace.duration / kIntervals, kShortestInterval);
  }

  Measurement Run() && {
    std::visit([this](const auto& loop) { SendAll(loop); }, pace_.loop);
    SleepUntil(pace_.duration);
    const absl::Duration sent_for = std::min(Now(), pace_.duration);
    while (InFlight() > 0) Nap(Now() + kPollPeriod);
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
        Nap(Now() + kPollPeriod);
        room_at = Now();
      }
      if (stop_.stop_requested()) return;
      if (!MaySendLate()) return GiveUp(absl::ToDoubleSeconds(pace_.duration - due) * loop.rate);
      if (room_at > due) ++result_.held_back;
      result_.send_lag.Record(Now() - std::max(due, room_at));
      Send(due);
    }
  }

  bool MaySendLate() const { return !stop_.stop_requested() && Now() < pace_.duration + kOvertime; }

  void GiveUp(double unsent) {
    const int64_t count = std::max<int64_t>(std::llround(unsent), 1);
    const std::lock_guard lock(mutex_);
    result_.total.errors += count;
    result_.errors["NOT_SENT"] = {count, "the run ended before the backlog did"};
  }

  void Send(absl::Duration due) { Send(due, std::unique_lock(mutex_)); }

  void Send(absl::Duration due, std::unique_lock<std::mutex> lock) {
    ++in_flight_;
    const int64_t number = sent_++;
    lock.unlock();
    target_.Send(number, RandomAt(pace_.seed, number),
                 [this, due](const Answer& answer) { OnAnswer(answer, due); });
  }

  // A caller's next request is counted under the same lock, since Run may return as soon as it sees
  // none in flight.
  void OnAnswer(const Answer& answer, absl::Duration due) {
    const absl::Duration now = Now();
    std::unique_lock lock(mutex_);
    Record(answer, due, now);
    --in_flight_;
    const bool in_time = now < pace_.duration && !stop_.stop_requested();
    if (in_time && std::holds_alternative<ClosedLoop>(pace_.loop)) Send(now, std::move(lock));
  }

  void Record(const Answer& answer, absl::Duration due, absl::Duration now) {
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

  // Returns early on a stop.
  void SleepUntil(absl::Duration time) {
    while (!stop_.stop_requested()) {
      Nap(std::min(time, Now() + kLongestSleep));
      if (Now() >= time) return;
    }
  }

  void Nap(absl::Duration until) {
    if (const absl::Duration now = Now(); now - last_pulse_ >= kPulsePeriod) {
      std::unique_lock lock(mutex_);
      const Pulse pulse{now, now - last_pulse_, std::exchange(recent_, {}), in_flight_};
      lock.unlock();
      last_pulse_ = now;
      on_pulse_(pulse);
    }
    clock_.SleepUntil(start_ + until);
  }

  int64_t InFlight() {
    const std::lock_guard lock(mutex_);
    return in_flight_;
  }

  absl::Duration Now() const { return clock_.Now() - start_; }

  const Pace& pace_;
  Target& target_;
  Clock& clock_;
  const std::stop_token& stop_;
  const absl::FunctionRef<void(const Pulse&)> on_pulse_;
  const absl::Duration start_ = clock_.Now();
  absl::Duration last_pulse_;

  std::mutex mutex_;  // Guards the rest, but for the two fields of result_ that are the sender's.
  int64_t sent_ = 0;
  int64_t in_flight_ = 0;
  absl::Duration last_answer_;
  Tally recent_;
  Measurement result_;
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
                  absl::FunctionRef<void(const Pulse&)> on_pulse) {
  return Driver(pace, target, clock, stop, on_pulse).Run();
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
