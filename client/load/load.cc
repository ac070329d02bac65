#include "load/load.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "fixture.h"
#include "tables.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "traffic.h"

namespace tensorslice::load {
namespace {

// With fewer requests than this, the p99 is just the maximum.
constexpr int64_t kRequestsForP99 = 100;

// Returns a sentence for each of the limits on errors and latency that `measured` breaks.
std::vector<std::string> MissedThresholds(const Measurement& measured,
                                          const Thresholds& thresholds) {
  std::vector<std::string> misses;
  const Tally& total = measured.total;
  const int64_t attempts = total.requests + total.errors;
  if (static_cast<double>(total.errors) >
      thresholds.max_error_share * static_cast<double>(attempts)) {
    misses.push_back(absl::StrFormat("%d of %d requests failed", total.errors, attempts));
  } else if (total.requests == 0) {
    misses.emplace_back("no request was answered");
  }
  const absl::Duration p99 = total.latency.Percentile(99);
  if (thresholds.max_p99 && p99 > *thresholds.max_p99) {
    misses.push_back(
        absl::StrFormat("the %s of %s is above the limit of %s",
                        total.latency.SupportedPercentile(99) ? "p99" : "longest latency",
                        FormatTime(p99), FormatTime(*thresholds.max_p99)));
  }
  return misses;
}

bool FellBehind(const Measurement& measured) {
  const absl::Duration lag = measured.send_lag.Percentile(99);
  return lag > absl::Milliseconds(1) && lag > measured.total.latency.Percentile(99) / 10;
}

// Returns the signs that the figures say more about the tester than about the servers.
std::vector<std::string> Warnings(const Report& report) {
  std::vector<std::string> warnings;
  const Measurement& measured = report.measurement;
  if (FellBehind(measured)) {
    warnings.push_back(absl::StrFormat(
        "the tester fell behind its schedule by up to %s, which the latencies include",
        FormatTime(measured.send_lag.Percentile(100))));
  }
  const auto spoiled = [](const Trial& trial) { return trial.tester_behind && !trial.held; };
  if (std::ranges::any_of(report.trials, spoiled)) {
    warnings.emplace_back(
        "the tester fell behind in a trial that failed: the servers may hold more");
  }
  if (measured.held_back > 0) {
    warnings.push_back(absl::StrFormat(
        "%d requests waited for room under --max-in-flight, which the latencies include",
        measured.held_back));
  }
  // Each connection has one thread, and an open loop has its sender.
  const int64_t threads = report.options.connections * std::ssize(report.servers) +
                          (std::holds_alternative<OpenLoop>(report.pace.loop) ? 1 : 0);
  const int64_t usable = std::min<int64_t>(threads, std::thread::hardware_concurrency());
  if (report.tester_cores > 0.9 * static_cast<double>(usable)) {
    warnings.push_back(absl::StrFormat(
        "the tester kept %.1f cores busy and may be the limit: give it more --connections or cores",
        report.tester_cores));
  }
  if (measured.total.latency.count() < kRequestsForP99) {
    warnings.push_back(
        absl::StrFormat("%d latencies are too few for a p99", measured.total.latency.count()));
  }
  const Checks& checks = report.checks;
  if (checks.skipped > 0) {
    warnings.push_back(absl::StrFormat(
        "%d checks were skipped, because too many were under way: lower --check or the pace",
        checks.skipped));
  }
  if (checks.undecided > 0) {
    warnings.push_back(absl::StrFormat("%d answers could not be checked, the first because: %s",
                                       checks.undecided, checks.first_undecided));
  }
  return warnings;
}

// Behind a balancer, the two answers may come from two servers.
std::optional<ServerUsage> UsageBetween(const ServerInfo& before, const ServerInfo& after,
                                        absl::Duration time) {
  const auto of = [](const ServerInfo& info, const char* name) {
    const auto found = info.metrics.find(name);
    return found != info.metrics.end() ? found->second : 0;
  };
  const auto growth = [&](const char* name) { return of(after, name) - of(before, name); };
  if (before.metrics.empty() || growth("process_start_time_seconds") != 0) return std::nullopt;
  return ServerUsage{growth("process_cpu_seconds_total") / absl::ToDoubleSeconds(time),
                     std::llround(of(after, "process_resident_memory_bytes")),
                     std::llround(of(after, "tensorslice_anonymous_memory_bytes")),
                     std::llround(growth("tensorslice_chunks_decoded_total")),
                     std::llround(growth("tensorslice_chunk_cache_hits_total")),
                     std::llround(growth("tensorslice_remote_requests_total"))};
}

// Runs the warm-up and then either one measured round or a search, and writes the report.
class Experiment {
 public:
  Experiment(const Options& options, const Fixture& fixture, Traffic& traffic,
             const std::stop_token& stop, const ShowProgress& show)
      : options_(options), fixture_(fixture), traffic_(traffic), stop_(stop), show_(show) {}

  Report Run() && {
    report_.options = options_;
    report_.began = absl::Now();
    report_.servers = fixture_.AskEachServer();
    report_.pace = options_.pace;
    if (options_.search) {
      Search();
    } else {
      WarmUp(options_.pace);
      KeepInReport(RunRound("measuring", options_.pace));
    }
    RecordFailures();
    return std::move(report_);
  }

 private:
  // Each round draws other requests, so that none profits from what an earlier one left in a cache.
  Round RunRound(const std::string& phase, const Pace& pace) {
    if (stop_.stop_requested()) return {pace};
    Pace reseeded = pace;
    reseeded.seed = RandomAt(pace.seed, rounds_++);
    int64_t errors = 0;
    const auto show_snapshot = [&](const Snapshot& snapshot) {
      show_(ProgressLine(phase, pace.duration, snapshot, errors += snapshot.recent.errors));
    };
    show_(phase);
    const std::vector<ServerInfo> before = fixture_.AskEachServer();
    const absl::Time start = absl::Now();
    const std::clock_t began = std::clock();
    Round round{pace, Drive(reseeded, traffic_, Clock::Real(), stop_, show_snapshot)};
    round.tester_cores = round.measurement.PerSecond(std::clock() - began) / CLOCKS_PER_SEC;
    const std::vector<ServerInfo> after = fixture_.AskEachServer();
    for (size_t i = 0; i < before.size(); ++i)
      round.usage.push_back(UsageBetween(before[i], after[i], absl::Now() - start));
    report_.checks = traffic_.AwaitChecks();
    return round;
  }

  void WarmUp(Pace pace) {
    pace.duration = options_.warm_up;
    if (pace.duration > absl::ZeroDuration()) RunRound("warming up", pace);
  }

  void KeepInReport(Round round) { static_cast<Round&>(report_) = std::move(round); }

  void Search() {
    Pace pace = options_.pace;
    auto& loop = std::get<OpenLoop>(pace.loop);
    if (loop.rate > 0) {
      WarmUp(pace);
    } else {
      const Pace probe{ClosedLoop{}, std::max(options_.warm_up, absl::Seconds(1)), pace.seed};
      const Measurement flat_out = RunRound("warming up", probe).measurement;
      loop.rate = flat_out.PerSecond(flat_out.total.requests) / 2;
    }
    const double lowest = std::min(kRequestsForP99 / absl::ToDoubleSeconds(pace.duration),
                                   loop.rate > 0 ? loop.rate : kMaxRate);
    report_.highest_rate = FindHighestRate(loop.rate, lowest, kMaxRate, [&](double rate) {
      loop.rate = rate;
      return RunTrial(pace);
    });
  }

  // Runs one round, and returns whether it met the thresholds. Returns no value if the search
  // should end, because of a stop or a wrong answer.
  std::optional<bool> RunTrial(const Pace& pace) {
    const double rate = std::get<OpenLoop>(pace.loop).rate;
    Round round = RunRound(absl::StrFormat("trying %s/s", FormatNumber(rate)), pace);
    const Measurement& measured = round.measurement;
    std::optional<bool> held;
    if (!stop_.stop_requested() && report_.checks.wrong == 0) {
      held = MissedThresholds(measured, options_.thresholds).empty();
      report_.trials.push_back({rate, measured.PerSecond(measured.total.requests),
                                measured.total.latency.SupportedPercentile(50),
                                measured.total.latency.SupportedPercentile(99),
                                measured.total.errors, FellBehind(measured), *held});
    }
    // Each trial that holds is faster than the last that did.
    if (held == true || std::ranges::none_of(report_.trials, &Trial::held))
      KeepInReport(std::move(round));
    return held;
  }

  void RecordFailures() {
    report_.interrupted = stop_.stop_requested();
    std::vector<std::string>& failures = report_.failures;
    const Measurement& measured = report_.measurement;
    const Checks& checks = report_.checks;
    report_.is_inconclusive =
        FellBehind(measured) ||
        (options_.thresholds.max_p99 && !measured.total.latency.SupportedPercentile(99));
    failures = MissedThresholds(measured, options_.thresholds);
    if (options_.search && !report_.highest_rate) failures.emplace_back("no rate held");
    const double reached = measured.PerSecond(measured.total.requests);
    if (const auto least = options_.thresholds.min_rate; least && reached < *least) {
      failures.push_back(absl::StrFormat("%s requests a second are below the minimum of %s",
                                         FormatNumber(reached), FormatNumber(*least)));
    }
    if (checks.wrong > 0) {
      failures.insert(failures.begin(),
                      absl::StrFormat("%d of %d checked answers were wrong, the first to %s",
                                      checks.wrong, checks.checked, checks.first_wrong));
    }
  }

  const Options& options_;
  const Fixture& fixture_;
  Traffic& traffic_;
  const std::stop_token& stop_;
  const ShowProgress& show_;
  uint64_t rounds_ = 0;
  Report report_;
};

absl::StatusOr<Report> RunOn(Fixture& fixture, const Options& options, const std::stop_token& stop,
                             const ShowProgress& show) {
  TS_ASSIGN_OR_RETURN(const std::vector<WeightedWorkload> mix, fixture.Prepare());
  Traffic traffic(options, mix, fixture.clients(), stop);
  TS_RETURN_IF_ERROR(traffic.Connect(fixture.call_options()));
  Report report = Experiment(options, fixture, traffic, stop, show).Run();
  for (const WeightedWorkload& entry : mix) report.workloads.push_back(entry.workload.name);
  report.warnings = Warnings(report);
  return report;
}

}  // namespace

absl::StatusOr<Report> Run(const Options& options, const std::stop_token& stop,
                           const ShowProgress& show) {
  Fixture fixture(options, stop, show);
  absl::StatusOr<Report> report = RunOn(fixture, options, stop, show);
  const absl::Status cleared = fixture.RemoveUploads();
  if (cleared.ok()) return report;
  if (!report.ok()) return WithContext(cleared, std::string(report.status().message()));
  report->failures.emplace_back(cleared.message());
  return report;
}

}  // namespace tensorslice::load
