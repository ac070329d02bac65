// A report as JSON.
#include <nlohmann/json.hpp>

#include "load/report.h"
#include "tables.h"

namespace tensorslice::load {
namespace {

using Json = nlohmann::ordered_json;

// What is not known is null, since a zero would pass for an excellent latency.
Json MillisecondsOrNull(std::optional<absl::Duration> time) {
  return time ? Json(absl::ToDoubleMilliseconds(*time)) : Json();
}

Json PercentilesOf(const Histogram& histogram) {
  Json levels;
  for (const NamedPercentile& level : kPercentiles)
    levels[level.name] = MillisecondsOrNull(histogram.SupportedPercentile(level.percent));
  return levels;
}

void AddCircumstances(const Report& report, Json& json) {
  json["date"] = FormatDate(report.began);
  json["command"] = report.options.command;
  json["tester"] = {{"version", TENSORSLICE_VERSION}, {"cpu", DescribeOwnCpu()}};
  json["max_p99_ms"] = MillisecondsOrNull(report.options.thresholds.max_p99);
  for (size_t i = 0; i < report.options.servers.size(); ++i) {
    Json& server = json["servers"][i];
    server["version"] = report.servers[i].version;
    server["cpu"] = DescribeCpu(report.servers[i]);
    server["transport"] = TransportOf(report.options.servers[i], report.options.client);
    if (i >= report.usage.size() || !report.usage[i]) continue;
    const ServerUsage& usage = *report.usage[i];
    server["usage"] = {{"cores", usage.cores},
                       {"resident_bytes", usage.resident_bytes},
                       {"anonymous_bytes", usage.anonymous_bytes},
                       {"chunks_decoded", usage.chunks_decoded},
                       {"chunk_cache_hits", usage.chunks_found_in_cache},
                       {"remote_requests", usage.remote_requests}};
  }
}

void AddFigures(const Tally& tally, const Measurement& measured, Json& json) {
  json["requests"] = tally.requests;
  json["bytes"] = tally.bytes;
  json["errors"] = tally.errors;
  json["requests_per_second"] = measured.PerSecond(tally.requests);
  json["bytes_per_second"] = measured.PerSecond(tally.bytes);
  json["latency_ms"] = PercentilesOf(tally.latency);
  json["first_chunk_ms"] = PercentilesOf(tally.first_chunk);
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
  load["description"] = DescribePace(report.pace);
  load["connections"] = report.options.connections;
  load["seed"] = report.pace.seed;
  return load;
}

Json Search(const Report& report) {
  Json search = {{"highest_rate", nullptr}, {"trials", Json::array()}};
  if (report.highest_rate) search["highest_rate"] = *report.highest_rate;
  search["conclusion"] = ConclusionOf(report);
  for (const Trial& trial : report.trials) {
    search["trials"].push_back({{"rate", trial.rate},
                                {"requests_per_second", trial.requests_per_second},
                                {"p50_ms", MillisecondsOrNull(trial.p50)},
                                {"p99_ms", MillisecondsOrNull(trial.p99)},
                                {"errors", trial.errors},
                                {"tester_behind", trial.tester_behind},
                                {"held", trial.held}});
  }
  return search;
}

}  // namespace

std::string ToJson(const Report& report) {
  const Measurement& measured = report.measurement;
  Json json;
  json["result"] = VerdictOf(report);
  json["failures"] = report.failures;
  json["warnings"] = report.warnings;
  json["load"] = Load(report);
  json["seconds"] = absl::ToDoubleSeconds(measured.elapsed);
  AddFigures(measured.total, measured, json);
  json["send_lag_ms"] = PercentilesOf(measured.send_lag);
  json["errors_by_code"] = Json::object();
  for (const auto& [code, group] : measured.errors) {
    json["errors_by_code"][code] = {{"count", group.count}, {"first", group.first_message}};
  }
  json["checked"] = report.checks.checked;
  json["wrong"] = report.checks.wrong;
  json["tester_cores"] = report.tester_cores;
  json["workloads"] = Breakdown(report.workloads, measured.by_workload, measured);
  json["servers"] = Breakdown(report.options.servers, measured.by_server, measured);
  AddCircumstances(report, json);
  if (!report.trials.empty()) json["search"] = Search(report);
  // The output is ASCII, so that no character of a name can steer a terminal.
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace tensorslice::load
