#include "arguments/load_flags.h"

#include <limits>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "arguments/ids.h"
#include "arguments/values.h"
#include "streams.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

constexpr int64_t kMaxInFlight = 1'000'000;
constexpr int64_t kMaxConnections = 1024;
constexpr absl::Duration kMaxDuration = absl::Hours(24 * 365);
constexpr int64_t kMaxMixBytes = int64_t{64} << 20U;

auto IntegerFrom(int64_t least, int64_t most) {
  return [=](const std::string& text) -> absl::StatusOr<int64_t> {
    int64_t value = 0;
    if (absl::SimpleAtoi(text, &value) && value >= least && value <= most) return value;
    return Invalid("%s is not an integer from %d to %d", Quote(text), least, most);
  };
}

auto NumberFrom(double least, double most) {
  return [=](const std::string& text) -> absl::StatusOr<double> {
    double value = 0;
    if (absl::SimpleAtod(text, &value) && value >= least && value <= most) return value;
    return Invalid("%s is not a number from %.9g to %.9g", Quote(text), least, most);
  };
}

absl::StatusOr<absl::Duration> ParseDuration(const std::string& text) {
  TS_ASSIGN_OR_RETURN(const absl::Duration duration, ParseTimeout(text));
  if (duration > kMaxDuration) return Invalid("%s is more than a year", Quote(text));
  return duration;
}

absl::StatusOr<absl::Duration> ParseDurationOrZero(const std::string& text) {
  absl::Duration duration;
  if (absl::ParseDuration(text, &duration) && duration == absl::ZeroDuration()) return duration;
  return ParseDuration(text);
}

// Parses a time that must have a unit. A bare "5" would mean seconds, as elsewhere, and so pass
// where 5 ms was meant.
absl::StatusOr<absl::Duration> ParseLatency(const std::string& text) {
  if (!text.ends_with('s')) return Invalid("%s is not a time such as 5ms or 2s", Quote(text));
  return ParseDuration(text);
}

absl::StatusOr<load::Mix> ParsePresets(const std::string& text) {
  load::Mix mix;
  for (const auto name : absl::StrSplit(text, ',')) {
    TS_ASSIGN_OR_RETURN(const load::Preset preset, load::ParsePreset(std::string(name)));
    mix.push_back({preset});
  }
  return mix;
}

absl::StatusOr<load::Mix> ReadMix(const std::string& path) {
  TS_ASSIGN_OR_RETURN(const std::string text, ReadUtf8(path, kMaxMixBytes));
  return load::ParseMix(text);
}

absl::StatusOr<load::SpelledSteps> ReadIndexAndText(const std::string& text) {
  TS_ASSIGN_OR_RETURN(Operation index, ReadIndex(text));
  return load::SpelledSteps{std::move(index.steps), text};
}

absl::StatusOr<std::shared_ptr<const IndexList>> ReadIdsToReplay(const std::string& path) {
  TS_ASSIGN_OR_RETURN(IndexList ids, ReadIds(path));
  if (ids.empty()) return Invalid("%s has no ids", Quote(path));
  return std::make_shared<const IndexList>(std::move(ids));
}

}  // namespace

const char* const LoadFlags::kHelp =
    R"(With no workload it runs every preset, or if the server is read-only, what needs
no upload. Presets remove their data afterwards. --server may list several
addresses, with commas between them. Ctrl-C ends the run and prints the report.

It fails on a wrong answer, on a failed request and on a missed threshold.

Examples:
  tensorslice load
  tensorslice load --preset patches --concurrency 64 --connections 4
  tensorslice load --source scans/a --window 64,64,64 --rate 500 --html load.html
  tensorslice load --source embeddings --rows 256 --skew 1.1
  tensorslice load --mix day.json --search --max-p99 20ms
)";

void LoadFlags::Declare(const Syntax& syntax) {
  DeclareWorkload(syntax);
  DeclarePace(syntax);
  DeclareChecksAndThresholds(syntax);
  syntax.Add({"--html", "Also write the report as a page with plots", "FILE"},
             Into(command_.html_path, NotEmpty));
}

void LoadFlags::DeclareWorkload(const Syntax& syntax) {
  syntax.Add({"--preset", "patches, shards, embeddings, windows, inline, ranges", "LIST"},
             Into(presets_, ParsePresets));
  syntax.Add({"--source", "Read this tensor, by --index, --window or --rows", "NAME"},
             Into(source_, NotEmpty));
  syntax.Add({"--concat", "Join what --source matches along this axis", "AXIS"},
             Into(concat_, JoinAxis::Parse));
  syntax.Add({"--index", "The same slice each time, or @FILE", "INDEX"},
             Into(index_, ReadIndexAndText));
  syntax.Add({"--window", "A box of these lengths at random positions", "LIST"},
             Into(window_, ParseIntegers));
  syntax.Add({"--rows", "This many rows, picked at random", "N"},
             Into(rows_, IntegerFrom(1, kMaxListEntries)));
  syntax.Add({"--skew", "Pick them by Zipf's law with this exponent, such as 1.1", "S"},
             Into(skew_, NumberFrom(0, load::RandomRows::kMaxSkew)));
  syntax.Add({"--ids", "Replay these ids in order, --rows at a time", "FILE"},
             Into(ids_, ReadIdsToReplay));
  syntax.Add({"--mix", "Weighted workloads from a JSON file", "FILE"}, Into(mix_, ReadMix));
  syntax.Add({"--seed", "The same seed gives the same requests; by default 0", "N"},
             Into(command_.options.pace.seed, IntegerFrom(0, std::numeric_limits<int64_t>::max())));
}

void LoadFlags::DeclarePace(const Syntax& syntax) {
  load::Options& options = command_.options;
  syntax.Add({"--concurrency", "Closed loop with this many callers; by default 16", "N"},
             Into(concurrency_, IntegerFrom(1, kMaxInFlight)));
  syntax.Add({"--rate", "Open loop at this many requests a second", "RATE"},
             Into(rate_, NumberFrom(0.001, load::kMaxRate)));
  syntax.AddFlag("--poisson", "Space an open loop's requests at random", poisson_);
  syntax.Add({"--max-in-flight", "Of an open loop; by default 10000", "N"},
             Into(max_in_flight_, IntegerFrom(1, kMaxInFlight)));
  syntax.Add({"--duration", "How long to measure; by default 10s", "TIME"},
             Into(options.pace.duration, ParseDuration));
  syntax.Add({"--warm-up", "Unmeasured load before that; by default 1s", "TIME"},
             Into(options.warm_up, ParseDurationOrZero));
  syntax.Add({"--connections", "To each server; by default 1", "N"},
             Into(options.connections, IntegerFrom(1, kMaxConnections)));
  syntax.AddFlag("--failover", "Treat the servers as replicas: balance and retry",
                 options.failover);
}

void LoadFlags::DeclareChecksAndThresholds(const Syntax& syntax) {
  load::Options& options = command_.options;
  syntax.Add({"--check", "The share of answers to check; by default 0.01", "SHARE"},
             Into(options.checked_share, NumberFrom(0, 1)));
  syntax.AddFlag("--await-checks", "Count a request as in flight until its answer is checked",
                 options.await_checks);
  syntax.Add({"--max-p99", "Fail above this latency, such as 5ms", "TIME"},
             Into(options.thresholds.max_p99, ParseLatency));
  syntax.Add({"--min-rate", "Fail below this many answers a second", "RATE"},
             Into(options.thresholds.min_rate, NumberFrom(0, load::kMaxRate)));
  syntax.Add({"--max-errors", "The share of requests that may fail; by default 0", "SHARE"},
             Into(options.thresholds.max_error_share, NumberFrom(0, 1)));
  syntax.AddFlag("--search", "Find the highest rate that holds --max-p99", options.search);
}

absl::StatusOr<LoadCommand> LoadFlags::ToCommand() const {
  LoadCommand command = command_;
  TS_ASSIGN_OR_RETURN(command.options.mix, ChosenMix());
  TS_ASSIGN_OR_RETURN(command.options.pace, ChosenPace());
  if (command.html_path == "-") return Invalid("--html needs a file's name");
  return command;
}

absl::StatusOr<load::Mix> LoadFlags::ChosenMix() const {
  if ((presets_ && mix_) || (source_ && (presets_ || mix_))) {
    return Invalid("give only one of --preset, --source and --mix");
  }
  if ((skew_ || ids_) && !rows_) return Invalid("--skew and --ids need --rows");
  if (!source_) {
    if (index_ || window_ || rows_) return Invalid("--index, --window and --rows need --source");
    if (concat_) return Invalid("--concat needs --source");
    return presets_.value_or(mix_.value_or(load::Mix()));
  }
  load::StoredRead read{.source = *source_, .concat = concat_};
  TS_ASSIGN_OR_RETURN(read.part, ChosenPart());
  return load::Mix{{std::move(read)}};
}

absl::StatusOr<load::StoredRead::Part> LoadFlags::ChosenPart() const {
  if (index_ && !window_ && !rows_) return *index_;
  if (window_ && !index_ && !rows_) return load::RandomWindow{*window_};
  if (!rows_ || index_ || window_)
    return Invalid("--source needs either --index or --window or --rows");
  if (skew_ && ids_) return Invalid("--skew does not go with --ids");
  if (ids_) return load::ReplayedRows{*rows_, ids_};
  return load::RandomRows{*rows_, skew_.value_or(0)};
}

absl::StatusOr<load::Pace> LoadFlags::ChosenPace() const {
  const load::Options& options = command_.options;
  if (options.search && !options.thresholds.max_p99) return Invalid("--search needs --max-p99");
  load::Pace pace = options.pace;
  if (rate_ || options.search) {
    if (concurrency_) return Invalid("--concurrency does not go with --rate or --search");
    load::OpenLoop loop{.rate = rate_.value_or(0), .poisson = poisson_};
    if (max_in_flight_) loop.max_in_flight = *max_in_flight_;
    pace.loop = loop;
  } else if (poisson_ || max_in_flight_) {
    return Invalid("--poisson and --max-in-flight need --rate or --search");
  } else if (concurrency_) {
    pace.loop = load::ClosedLoop{*concurrency_};
  }
  return pace;
}

}  // namespace tensorslice::cli
