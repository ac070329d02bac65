// What a load test is asked to do.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "load/driver.h"
#include "tensorslice/client.h"
#include "tensorslice/index.h"

namespace tensorslice::load {

inline constexpr double kMaxRate = 1e7;

// One of the built-in workloads, which bring their own data.
enum class Preset : uint8_t { kPatches, kShards, kEmbeddings, kWindows, kInline, kRanges };

absl::StatusOr<Preset> ParsePreset(std::string_view name);

// A workload that reads the same slice of a stored tensor every time.
struct IndexRead {
  std::string source;
  Operation index;
  std::string text;  // Stands for the index in reports.
};

// A workload that reads a box at a random position of a stored tensor. Axes that `window` does not
// reach are whole.
struct WindowRead {
  std::string source;
  std::vector<int64_t> window;
};

struct MixEntry {
  std::variant<Preset, IndexRead, WindowRead> workload;
  double weight = 1;
};

using Mix = std::vector<MixEntry>;

// Reads the JSON that docs/load-testing.md describes.
absl::StatusOr<Mix> ParseMix(std::string_view text);

struct Thresholds {
  std::optional<absl::Duration> max_p99;
  std::optional<double> min_rate;
  double max_error_share = 0;
};

struct Options {
  std::vector<std::string> servers;
  ClientOptions client;
  int64_t connections = 1;  // To each server.
  Mix mix;                  // If this is empty, a mix is chosen that suits the server.
  Pace pace;
  absl::Duration warm_up = absl::Seconds(1);
  absl::Duration timeout = absl::Seconds(30);  // For each call.
  double checked_share = 0.01;
  bool await_checks = false;  // Whether a request is in flight until its answer is checked.
  Thresholds thresholds;

  // Each of `servers` stands for replicas of one store, and calls fail over between them as an
  // application's do. Otherwise no call is repeated, so that every failure shows.
  bool failover = false;

  // Looks for the highest rate that meets the thresholds, in open loop. It starts at the pace's
  // rate, or if that is 0, from what a closed loop reaches.
  bool search = false;
};

}  // namespace tensorslice::load
