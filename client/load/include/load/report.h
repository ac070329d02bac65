// What a load test found, and the forms that it is written in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "load/driver.h"

namespace tensorslice::load {

struct Checks {
  int64_t checked = 0;
  int64_t wrong = 0;
  std::string first_wrong;  // Which answer, and how.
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

// Its text is raw: each form escapes it in its own way.
struct Report {
  std::vector<std::string> servers;
  int64_t connections = 0;
  std::vector<std::string> workloads;

  // After a search, these are of the best trial, or of the last if none held.
  Pace pace;
  Measurement measurement;
  double tester_cores = 0;  // Processor time over elapsed time.

  std::vector<Trial> trials;
  std::optional<double> highest_rate;

  Checks checks;  // Warm-up and every trial included.
  bool interrupted = false;
  std::vector<std::string> warnings;
  std::vector<std::string> failures;  // The run passed if there are none, unless interrupted.
};

std::string ToText(const Report& report);
std::string ToJson(const Report& report);

// One page that runs no script and fetches nothing.
std::string ToHtml(const Report& report);

}  // namespace tensorslice::load
