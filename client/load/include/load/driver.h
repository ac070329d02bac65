// Decides when requests are sent, and measures their answers. Knows nothing of their contents.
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

// A source of monotonic time, from any origin. Tests supply their own.
class Clock {
 public:
  static Clock& Real();

  virtual ~Clock() = default;
  virtual absl::Duration Now() = 0;
  virtual void SleepUntil(absl::Duration time) = 0;
};

// The outcome of one request.
struct Answer {
  absl::Status status;
  size_t workload = 0;  // The position of the request's workload in the mix.
  size_t server = 0;
  int64_t bytes = 0;
  std::optional<absl::Duration> first_chunk_at;  // A time of the Clock.
};

// What the driver sends requests to.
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
  double rate = 0;  // In requests a second.
  bool poisson = false;
  int64_t max_in_flight = 10'000;  // Further requests wait, and that counts as latency.
};

struct Pace {
  std::variant<ClosedLoop, OpenLoop> loop;
  absl::Duration duration = absl::Seconds(10);
  uint64_t seed = 0;
};

// The figures of a set of requests.
struct Tally {
  void Merge(const Tally& other);

  int64_t requests = 0;  // Counts only those that succeeded.
  int64_t bytes = 0;     // The size of their results.
  int64_t errors = 0;

  // Both are measured from when a request was due. In `latency`, one that timed out or was
  // interrupted counts with the time it had waited. Other failures do not count, since quick
  // refusals would flatter the figures.
  Histogram latency;
  Histogram first_chunk;
};

struct ErrorGroup {
  int64_t count = 0;
  std::string first_message;
};

struct Measurement {
  double PerSecond(int64_t count) const;

  absl::Duration elapsed;  // The duration, or the time of the last answer if that came later.
  Tally total;
  std::map<size_t, Tally> by_workload;
  std::map<size_t, Tally> by_server;
  std::map<std::string, ErrorGroup> errors;  // Keyed by the status code's name, or by NOT_SENT.

  absl::Duration interval;
  std::vector<Tally> timeline;  // For each `interval` of the run, the answers that came in it.

  Histogram send_lag;     // How late the tester sent each request, through its own fault.
  int64_t held_back = 0;  // Requests that waited for room under max_in_flight.
};

// The state of a run that is under way, for a live display.
struct Snapshot {
  absl::Duration elapsed;
  absl::Duration period;  // The time since the last snapshot.
  Tally recent;           // The answers that came in that period.
  int64_t in_flight = 0;
};

// Sends requests for the pace's duration or until `stop`, waits for every answer, and returns the
// figures. `on_snapshot` runs on the calling thread, a few times a second.
Measurement Drive(const Pace& pace, Target& target, Clock& clock, const std::stop_token& stop,
                  absl::FunctionRef<void(const Snapshot&)> on_snapshot);

// Searches from `first` for the highest rate at which `holds` is true, and returns it to within 5%.
// Returns no value if `holds` is false down to `lowest`. If `holds` gives no value, the search ends
// with the best rate so far.
std::optional<double> FindHighestRate(double first, double lowest, double highest,
                                      absl::FunctionRef<std::optional<bool>(double)> holds);

}  // namespace tensorslice::load
