// What a load test found, and the forms that it is written in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "load/driver.h"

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
  absl::Duration p99;
  int64_t errors = 0;
  bool tester_behind = false;
  bool held = false;
};

// The strings in a report are raw. Each of the functions below escapes them in its own way.
struct Report {
  std::vector<std::string> servers;
  int64_t connections = 0;
  std::vector<std::string> workloads;

  // After a search, these three describe the best trial, or the last if none held.
  Pace pace;
  Measurement measurement;
  double tester_cores = 0;  // Processor time over elapsed time.

  std::vector<Trial> trials;
  std::optional<double> highest_rate;

  Checks checks;  // These include the warm-up and every trial.
  bool interrupted = false;
  std::vector<std::string> warnings;
  std::vector<std::string> failures;  // The run passed if there are none, unless interrupted.
};

std::string ToText(const Report& report);
std::string ToJson(const Report& report);

// Returns one page that runs no script and fetches nothing.
std::string ToHtml(const Report& report);

}  // namespace tensorslice::load
