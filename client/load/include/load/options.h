// What a load test is asked to do.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "load/driver.h"
#include "tensorslice/client.h"
#include "tensorslice/operation.h"

namespace tensorslice::load {

inline constexpr double kMaxRate = 1e7;

// One of the built-in workloads, which bring their own data.
enum class Preset : uint8_t { kPatches, kShards, kEmbeddings, kWindows, kInline, kRanges };

absl::StatusOr<Preset> ParsePreset(std::string_view name);

// An index or a chain of steps, and how it was written.
struct SpelledSteps {
  static absl::StatusOr<SpelledSteps> Parse(const std::string& text);

  Steps steps;
  std::string text;
};

// A box of these lengths at a random position. Further axes are whole.
struct RandomWindow {
  std::vector<int64_t> lengths;
};

// The row that is kth in popularity has a chance in proportion to 1 / k^skew.
struct RandomRows {
  static constexpr double kMaxSkew = 10;

  int64_t count = 1;
  double skew = 0;
};

// The next `count` of `ids`, which start again after the last.
struct ReplayedRows {
  int64_t count = 1;
  std::shared_ptr<const IndexList> ids;  // Never null or empty.
};

// A workload that reads stored tensors.
struct StoredRead {
  using Part = std::variant<SpelledSteps, RandomWindow, RandomRows, ReplayedRows>;

  static constexpr int64_t kMaxBatch = 100'000;

  std::string source;
  bool is_prefix = false;          // If true, each request picks a tensor under `source`.
  std::optional<JoinAxis> concat;  // If set, `source` is the glob of a join.
  Part part;
  std::optional<SpelledSteps> view;  // Applied after `part`.
  int64_t batch = 1;                 // A request has this many parts.
};

struct MixEntry {
  std::variant<Preset, StoredRead> workload;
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
  std::string command;  // The command line, for the report.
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

  // Looks for the highest rate that meets the thresholds, in open loop. The search starts at the
  // pace's rate, or if that is 0, from what a closed loop reaches.
  bool search = false;
};

}  // namespace tensorslice::load
