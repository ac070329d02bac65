// What a load test found, and the forms that it is written in.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "load/options.h"
#include "tensorslice/batch.h"

namespace tensorslice::load {

// The outcome of comparing a sample of the answers with the right ones.
struct Checks {
  int64_t checked = 0;
  int64_t wrong = 0;
  std::string first_wrong;  // Says which answer was the first wrong one, and how.
  int64_t undecided = 0;    // Answers for which the right one could not be fetched.
  std::string first_undecided;
  int64_t skipped = 0;  // Requests that were drawn while too many checks were open.
};

// One step of a search.
struct Trial {
  double rate = 0;
  double requests_per_second = 0;
  std::optional<absl::Duration> p50;  // No value if there were too few latencies.
  std::optional<absl::Duration> p99;
  int64_t errors = 0;
  bool tester_behind = false;
  bool held = false;
};

// What a round has cost one server, by its own metrics.
struct ServerUsage {
  double cores = 0;
  int64_t resident_bytes = 0;  // Both sizes are as the round ended.
  int64_t anonymous_bytes = 0;
  int64_t chunks_decoded = 0;
  int64_t chunks_found_in_cache = 0;
  int64_t remote_requests = 0;
};

// One stretch of load at one pace.
struct Round {
  Pace pace;
  Measurement measurement;
  double tester_cores = 0;                        // Processor time over elapsed time.
  std::vector<std::optional<ServerUsage>> usage;  // One for each server.
};

// After a search, the round is the best trial, or the last if none held. The strings in a report
// are raw, and each of the functions below escapes them in its own way.
struct Report : Round {
  Options options;
  absl::Time began;
  std::vector<ServerInfo> servers;  // What each of the options' servers said of itself.
  std::vector<std::string> workloads;

  std::vector<Trial> trials;
  std::optional<double> highest_rate;

  Checks checks;  // Includes the warm-up and every trial.
  bool interrupted = false;
  std::vector<std::string> warnings;
  std::vector<std::string> failures;

  // If true, the tester fell behind, or had too few latencies for a limit. The run then has not
  // passed.
  bool is_inconclusive = false;
};

std::string ToText(const Report& report);
std::string ToJson(const Report& report);

// Returns one page that runs no script and fetches nothing.
std::string ToHtml(const Report& report);

// Two reports side by side.
struct Comparison {
  std::string text;
  std::string html;
};

struct SavedReport {
  std::string name;
  std::string json;  // As ToJson wrote it.
};

absl::StatusOr<Comparison> Compare(const std::array<SavedReport, 2>& reports);

}  // namespace tensorslice::load
