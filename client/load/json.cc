// Mixes are read and reports are written here, so that the JSON library is compiled once.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "load/options.h"
#include "load/report.h"
#include "tables.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::load {
namespace {

using Json = nlohmann::ordered_json;

absl::StatusOr<std::string> TextOf(const Json& entry, const char* key) {
  if (entry.at(key).is_string()) return entry.at(key).get<std::string>();
  return absl::InvalidArgumentError(absl::StrFormat("'%s' must be a string", key));
}

absl::StatusOr<std::vector<int64_t>> WindowOf(const Json& window) {
  const auto is_length = [](const Json& length) {
    return length.is_number_unsigned() && std::in_range<int64_t>(length.get<uint64_t>());
  };
  if (window.is_array() && std::all_of(window.begin(), window.end(), is_length)) {
    return window.get<std::vector<int64_t>>();
  }
  return absl::InvalidArgumentError("'window' must be a list of lengths, such as [64, 64]");
}

absl::StatusOr<MixEntry> ParseEntry(const Json& entry) {
  constexpr std::array<std::string_view, 5> kKeys = {"preset", "source", "index", "window",
                                                     "weight"};
  constexpr double kMaxWeight = 1e15;
  if (!entry.is_object()) return absl::InvalidArgumentError("it must be an object");
  for (const auto& item : entry.items()) {
    if (std::ranges::count(kKeys, item.key()) > 0) continue;
    return absl::InvalidArgumentError("unknown key " + Quote(item.key()));
  }
  double weight = 1;
  if (entry.contains("weight")) {
    weight = entry["weight"].is_number() ? entry["weight"].get<double>() : 0;
    if (weight <= 0 || weight > kMaxWeight) {
      return absl::InvalidArgumentError("'weight' must be a number above 0, up to 1e15");
    }
  }
  const size_t other_keys = entry.size() - entry.count("weight");
  if (other_keys == 1 && entry.contains("preset")) {
    TS_ASSIGN_OR_RETURN(const std::string name, TextOf(entry, "preset"));
    TS_ASSIGN_OR_RETURN(const Preset preset, ParsePreset(name));
    return MixEntry{preset, weight};
  }
  if (other_keys != 2 || !entry.contains("source") || entry.contains("preset")) {
    return absl::InvalidArgumentError(
        "it must have either 'preset', or 'source' with one of 'index' and 'window'");
  }
  TS_ASSIGN_OR_RETURN(const std::string source, TextOf(entry, "source"));
  if (entry.contains("window")) {
    TS_ASSIGN_OR_RETURN(std::vector<int64_t> window, WindowOf(entry["window"]));
    return MixEntry{WindowRead{source, std::move(window)}, weight};
  }
  TS_ASSIGN_OR_RETURN(const std::string text, TextOf(entry, "index"));
  TS_ASSIGN_OR_RETURN(Steps steps, ParseSteps(text));
  return MixEntry{IndexRead{source, Operation::Of(std::move(steps)), text}, weight};
}

// Returns the percentiles. Each is null if the histogram is empty, since zeros would pass for
// excellent latencies.
Json Milliseconds(const Histogram& histogram) {
  Json levels;
  for (const NamedPercentile& level : kPercentiles) {
    Json& value = levels[level.name];
    if (histogram.count() == 0) continue;
    value = absl::ToDoubleMilliseconds(histogram.Percentile(level.percent));
  }
  return levels;
}

void AddFigures(const Tally& tally, const Measurement& measured, Json& json) {
  json["requests"] = tally.requests;
  json["bytes"] = tally.bytes;
  json["errors"] = tally.errors;
  json["requests_per_second"] = measured.PerSecond(tally.requests);
  json["bytes_per_second"] = measured.PerSecond(tally.bytes);
  json["latency_ms"] = Milliseconds(tally.latency);
  json["first_chunk_ms"] = Milliseconds(tally.first_chunk);
}

Json Breakdown(const std::vector<std::string>& names, const std::map<size_t, Tally>& tallies,
               const Measurement& measured) {
  Json parts = Json::array();
  for (size_t i = 0; i < names.size(); ++i) {
    Json& part = parts.emplace_back();
    part["name"] = names[i];
    AddFigures(tallies.contains(i) ? tallies.at(i) : Tally(), measured, part);
  }
  return parts;
}

Json Load(const Report& report) {
  Json load;
  if (const auto* open = std::get_if<OpenLoop>(&report.pace.loop)) {
    load["rate"] = open->rate;
    load["poisson"] = open->poisson;
  } else {
    load["concurrency"] = std::get<ClosedLoop>(report.pace.loop).concurrency;
  }
  load["connections"] = report.connections;
  load["seed"] = report.pace.seed;
  return load;
}

Json Search(const Report& report) {
  Json search = {{"highest_rate", nullptr}, {"trials", Json::array()}};
  if (report.highest_rate) search["highest_rate"] = *report.highest_rate;
  for (const Trial& trial : report.trials) {
    search["trials"].push_back({{"rate", trial.rate},
                                {"requests_per_second", trial.requests_per_second},
                                {"p99_ms", absl::ToDoubleMilliseconds(trial.p99)},
                                {"errors", trial.errors},
                                {"tester_behind", trial.tester_behind},
                                {"held", trial.held}});
  }
  return search;
}

}  // namespace

absl::StatusOr<Mix> ParseMix(std::string_view text) {
  Json entries;
  try {
    entries = Json::parse(text);
  } catch (const Json::exception& error) {
    constexpr size_t kMaxComplaintBytes = 300;
    const std::string_view complaint = error.what();  // "[json.exception.NAME] TEXT"
    return absl::InvalidArgumentError(
        Escape(complaint.substr(complaint.find(' ') + 1), kMaxComplaintBytes));
  }
  if (!entries.is_array() || entries.empty()) {
    return absl::InvalidArgumentError("a mix must be a list of one or more workloads");
  }
  Mix mix;
  for (const Json& entry : entries) {
    absl::StatusOr<MixEntry> parsed = ParseEntry(entry);
    if (!parsed.ok()) {
      return WithContext(parsed.status(), absl::StrFormat("entry %d", mix.size() + 1));
    }
    mix.push_back(*std::move(parsed));
  }
  return mix;
}

std::string ToJson(const Report& report) {
  const Measurement& measured = report.measurement;
  Json json;
  json["result"] = VerdictOf(report);
  json["failures"] = report.failures;
  json["warnings"] = report.warnings;
  json["load"] = Load(report);
  json["seconds"] = absl::ToDoubleSeconds(measured.elapsed);
  AddFigures(measured.total, measured, json);
  json["send_lag_ms"] = Milliseconds(measured.send_lag);
  json["errors_by_code"] = Json::object();
  for (const auto& [code, group] : measured.errors) {
    json["errors_by_code"][code] = {{"count", group.count}, {"first", group.first_message}};
  }
  json["checked"] = report.checks.checked;
  json["wrong"] = report.checks.wrong;
  json["tester_cores"] = report.tester_cores;
  json["workloads"] = Breakdown(report.workloads, measured.by_workload, measured);
  json["servers"] = Breakdown(report.servers, measured.by_server, measured);
  if (!report.trials.empty()) json["search"] = Search(report);
  // The output is ASCII, so that no character of a name can steer a terminal.
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace tensorslice::load
