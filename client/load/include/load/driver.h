// Decides when requests are sent, and measures their answers. It knows nothing of what they ask.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "load/histogram.h"

namespace tensorslice::load {

// Monotonic time, from any origin.
class Clock {
 public:
  static Clock& Real();

  virtual ~Clock() = default;
  virtual absl::Duration Now() = 0;
  virtual void SleepUntil(absl::Duration time) = 0;
};

struct Answer {
  absl::Status status;
  size_t workload = 0;
  size_t server = 0;
  int64_t bytes = 0;
  std::optional<absl::Duration> first_chunk_at;
};

class Target {
 public:
  virtual ~Target() = default;

  // Starts the `number`th request, whose contents follow from `seed`. Thread-safe. `done` is called
  // once, on any thread, but not from within Send.
  virtual void Send(int64_t number, uint64_t seed, std::function<void(const Answer&)> done) = 0;
};

// Each caller sends its next request when its last is answered.
struct ClosedLoop {
  int64_t concurrency = 16;
};

// Requests fall due on a schedule, whatever became of the earlier ones.
struct OpenLoop {
  double rate = 0;  // A second.
  bool poisson = false;
  int64_t max_in_flight = 10'000;  // Further requests wait, and that counts as latency.
};

struct Pace {
  std::variant<ClosedLoop, OpenLoop> loop;
  absl::Duration duration = absl::Seconds(10);
  uint64_t seed = 0;
};

struct Tally {
  void Merge(const Tally& other);

  int64_t requests = 0;  // That succeeded.
  int64_t bytes = 0;     // Of their results.
  int64_t errors = 0;

  // From when a request was due. One that timed out or was interrupted counts with the time it had
  // waited. Other failures do not count, since quick refusals would flatter the figures.
  Histogram latency;
  Histogram first_chunk;
};

struct ErrorGroup {
  int64_t count = 0;
  std::string first_message;
};

struct Measurement {
  double PerSecond(int64_t count) const;

  absl::Duration elapsed;  // Until the last answer, if that came after the duration.
  Tally total;
  std::map<size_t, Tally> by_workload;
  std::map<size_t, Tally> by_server;
  std::map<std::string, ErrorGroup> errors;  // By status code, or NOT_SENT.

  absl::Duration interval;
  std::vector<Tally> timeline;  // By the interval in which the answer came.

  Histogram send_lag;     // How late the tester sent each request, through its own fault.
  int64_t held_back = 0;  // Requests that waited for room under max_in_flight.
};

// The run so far, for a live display.
struct Pulse {
  absl::Duration elapsed;
  absl::Duration period;  // Since the last pulse.
  Tally recent;           // In that period.
  int64_t in_flight = 0;
};

// Sends for the pace's duration or until `stop`, and then waits for every answer. `on_pulse` runs
// on the calling thread, a few times a second.
Measurement Drive(const Pace& pace, Target& target, Clock& clock, const std::stop_token& stop,
                  absl::FunctionRef<void(const Pulse&)> on_pulse);

// The highest rate at which `holds` was true, to within 5%, or none if it fails down to `lowest`.
// Starts at `first`. If `holds` gives no value, the search ends with what it has.
std::optional<double> FindHighestRate(double first, double lowest, double highest,
                                      absl::FunctionRef<std::optional<bool>(double)> holds);

}  // namespace tensorslice::load
