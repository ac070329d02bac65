#include "tables.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "io/processor.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::load {
namespace {

constexpr size_t kMaxNameBytes = 60;

std::string Count(int64_t count, std::string_view noun) {
  return absl::StrFormat("%d %s%s", count, noun, count == 1 ? "" : "s");
}

std::string FormatIfKnown(std::optional<absl::Duration> time) {
  return time ? FormatTime(*time) : "-";
}

std::string FormatPercentile(const Histogram& histogram, double percent) {
  return FormatIfKnown(histogram.SupportedPercentile(percent));
}

Table Setting(const Report& report) {
  Table table{
      Table::Kind::kProse,
      {{"date", FormatDate(report.began)},
       {"command", Escape(report.options.command)},
       {"tester", absl::StrFormat("version %s, %s", TENSORSLICE_VERSION, DescribeOwnCpu())}}};
  for (size_t i = 0; i < report.options.servers.size(); ++i) {
    const ServerInfo& server = report.servers[i];
    table.rows.push_back(
        {"server", Escape(absl::StrFormat(
                       "%s: version %s, %s; transport: %s", report.options.servers[i],
                       server.version.empty() ? "unknown" : server.version, DescribeCpu(server),
                       TransportOf(report.options.servers[i], report.options.client)))});
  }
  if (report.options.thresholds.max_p99)
    table.rows.push_back({"limit", "a p99 of " + FormatTime(*report.options.thresholds.max_p99)});
  return table;
}

Table Usage(const Report& report) {
  Table table{Table::Kind::kFigures,
              {{"by its metrics", "cores busy", "resident", "not of files", "chunk cache hits",
                "remote requests"}}};
  for (size_t i = 0; i < report.usage.size(); ++i) {
    const std::optional<ServerUsage>& usage = report.usage[i];
    if (!usage) continue;
    table.rows.push_back({Escape(report.options.servers[i], kMaxNameBytes),
                          absl::StrFormat("%.2f", usage->cores), FormatBytes(usage->resident_bytes),
                          FormatBytes(usage->anonymous_bytes),
                          absl::StrFormat("%d of %d", usage->chunks_found_in_cache,
                                          usage->chunks_found_in_cache + usage->chunks_decoded),
                          std::to_string(usage->remote_requests)});
  }
  return table;
}

Table Overview(const Report& report) {
  const Measurement& measured = report.measurement;
  const Tally& total = measured.total;
  Table table{
      Table::Kind::kProse,
      {{"servers",
        absl::StrFormat("%s (%s each)", Escape(absl::StrJoin(report.options.servers, ", ")),
                        Count(report.options.connections, "connection"))},
       {"load",
        absl::StrFormat("%s, for %s", DescribePace(report.pace), FormatTime(measured.elapsed))},
       {"throughput",
        absl::StrFormat("%s requests/s, %s", FormatNumber(measured.PerSecond(total.requests)),
                        FormatByteRate(measured.PerSecond(total.bytes)))},
       {"requests", absl::StrFormat("%d answered, %d failed", total.requests, total.errors)},
       {"checks", absl::StrFormat("%s checked, %d wrong", Count(report.checks.checked, "answer"),
                                  report.checks.wrong)},
       {"tester", absl::StrFormat("%.2f cores busy", report.tester_cores)}}};
  if (report.highest_rate) {
    table.rows.push_back({"highest rate", FormatNumber(*report.highest_rate) + " requests/s"});
  }
  return table;
}

Table Latencies(const Measurement& measured) {
  Table table{Table::Kind::kFigures, {{""}}};
  for (const NamedPercentile& level : kPercentiles) table.rows.front().emplace_back(level.name);
  const auto add = [&table](const char* name, const Histogram& histogram) {
    auto& row = table.rows.emplace_back(1, name);
    for (const NamedPercentile& level : kPercentiles)
      row.push_back(FormatPercentile(histogram, level.percent));
  };
  add("latency", measured.total.latency);
  add("first chunk", measured.total.first_chunk);
  if (measured.send_lag.count() > 0) add("sent late by", measured.send_lag);
  return table;
}

Table Breakdown(const char* heading, const std::vector<std::string>& names,
                const std::map<size_t, Tally>& tallies, const Measurement& measured) {
  Table table{Table::Kind::kFigures, {{heading, "requests/s", "bytes/s", "p50", "p99", "errors"}}};
  for (size_t i = 0; i < names.size(); ++i) {
    const Tally tally = tallies.contains(i) ? tallies.at(i) : Tally();
    table.rows.push_back(
        {Escape(names[i], kMaxNameBytes), FormatNumber(measured.PerSecond(tally.requests)),
         FormatByteRate(measured.PerSecond(tally.bytes)), FormatPercentile(tally.latency, 50),
         FormatPercentile(tally.latency, 99), std::to_string(tally.errors)});
  }
  return table;
}

Table Trials(const std::vector<Trial>& trials) {
  Table table{Table::Kind::kFigures,
              {{"rate tried", "requests/s", "p50", "p99", "errors", "tester", "held"}}};
  for (const Trial& trial : trials) {
    table.rows.push_back({FormatNumber(trial.rate), FormatNumber(trial.requests_per_second),
                          FormatIfKnown(trial.p50), FormatIfKnown(trial.p99),
                          std::to_string(trial.errors), trial.tester_behind ? "behind" : "on time",
                          trial.held ? "yes" : "no"});
  }
  return table;
}

Table Remarks(const Report& report) {
  Table table{Table::Kind::kProse};
  for (const auto& [code, group] : report.measurement.errors) {
    table.rows.push_back({"error", absl::StrFormat("%d x %s, the first: %s", group.count, code,
                                                   Escape(group.first_message))});
  }
  for (const std::string& text : report.warnings) table.rows.push_back({"warning", Escape(text)});
  for (const std::string& text : report.failures) table.rows.push_back({"failure", Escape(text)});
  table.rows.push_back({"result", VerdictOf(report)});
  return table;
}

}  // namespace

std::vector<Table> Tabulate(const Report& report) {
  const Measurement& measured = report.measurement;
  std::vector<Table> tables = {
      Setting(report), Overview(report), Latencies(measured),
      Breakdown("workload", report.workloads, measured.by_workload, measured)};
  if (report.options.servers.size() > 1) {
    tables.push_back(Breakdown("server", report.options.servers, measured.by_server, measured));
  }
  if (Table usage = Usage(report); usage.rows.size() > 1) tables.push_back(std::move(usage));
  if (!report.trials.empty()) tables.push_back(Trials(report.trials));
  tables.push_back(Remarks(report));
  return tables;
}

std::string ToText(const Table& table) {
  std::vector<size_t> widths(table.rows.front().size());
  for (const auto& row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], CharacterCount(row[i]));
  }
  std::string text;
  for (const auto& row : table.rows) {
    const auto padding = [&](size_t i) {
      return std::string(widths[i] - CharacterCount(row[i]), ' ');
    };
    text += row.front() + padding(0);
    for (size_t i = 1; i < row.size(); ++i) {
      text += "  " + (table.kind == Table::Kind::kFigures ? padding(i) : "") + row[i];
    }
    text += '\n';
  }
  return text;
}

std::string DescribePace(const Pace& pace) {
  const auto* open = std::get_if<OpenLoop>(&pace.loop);
  if (open == nullptr) {
    return "closed loop, " + Count(std::get<ClosedLoop>(pace.loop).concurrency, "caller");
  }
  return absl::StrFormat("open loop, %s requests/s, %s", FormatNumber(open->rate),
                         open->poisson ? "Poisson" : "evenly spaced");
}

std::string DescribeCpu(const ServerInfo& server) {
  if (server.version.empty()) return "unknown";
  return absl::StrFormat("%s of %s, on %s", Count(server.threads, "thread"),
                         server.processor.empty() ? "an unknown CPU" : server.processor,
                         server.device);
}

std::string DescribeOwnCpu() {
  return absl::StrFormat("%d cores of %s", std::thread::hardware_concurrency(),
                         io::ProcessorName().empty() ? "an unknown CPU" : io::ProcessorName());
}

std::string TransportOf(const std::string& address, const ClientOptions& options) {
  if (address.starts_with("local:")) return "local";
  const bool has_tls =
      options.tls || address.starts_with("https:") || address.starts_with("grpcs:");
  return absl::StrFormat("gRPC over %s%s", address.starts_with("unix:") ? "a Unix socket" : "TCP",
                         has_tls ? " with TLS" : "");
}

std::string FormatDate(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", time, absl::UTCTimeZone());
}

std::string ConclusionOf(const Report& report) {
  if (report.trials.empty() || report.interrupted || report.checks.wrong > 0) return "";
  const bool is_one = report.options.servers.size() == 1 &&
                      report.options.servers[0].find(',') == std::string::npos;
  const std::string subject = is_one ? "This server holds" : "These servers hold";
  const std::string limit = "within a p99 of " + FormatTime(*report.options.thresholds.max_p99);
  if (!report.highest_rate)
    return absl::StrFormat("%s none of the rates tried %s.", subject, limit);
  const std::string rate = FormatNumber(*report.highest_rate);
  if (!report.measurement.total.latency.SupportedPercentile(99))
    return absl::StrFormat("%s %s requests a second in a trial that was too short for a p99.",
                           subject, rate);
  const bool may_hold_more = std::ranges::any_of(report.trials, &Trial::tester_behind);
  return absl::StrFormat("%s %s%s requests a second %s%s.", subject,
                         may_hold_more ? "at least " : "", rate, limit,
                         may_hold_more ? ", as far as a tester that fell behind can tell" : "");
}

const char* VerdictOf(const Report& report) {
  if (report.interrupted) return "interrupted";
  if (!report.failures.empty()) return "failed";
  return report.is_inconclusive ? "inconclusive" : "passed";
}

std::string FormatNumber(double value) {
  if (value <= 0) return "0";
  const int whole_digits = static_cast<int>(std::floor(std::log10(value))) + 1;
  return absl::StrFormat("%.*f", std::clamp(3 - whole_digits, 0, 3), value);
}

std::string FormatTime(absl::Duration time) {
  if (time >= absl::Seconds(1)) return FormatNumber(absl::ToDoubleSeconds(time)) + " s";
  return FormatNumber(absl::ToDoubleMilliseconds(time)) + " ms";
}

std::string FormatByteRate(double bytes_per_second) {
  return FormatBytes(std::llround(bytes_per_second)) + "/s";
}

std::string ProgressLine(std::string_view phase, absl::Duration duration, const Snapshot& snapshot,
                         int64_t errors) {
  const double seconds = absl::ToDoubleSeconds(snapshot.period);
  return absl::StrFormat("%s %.0f/%.0f s  %s/s  %s  p99 %s  %s  %d in flight", phase,
                         absl::ToDoubleSeconds(snapshot.elapsed), absl::ToDoubleSeconds(duration),
                         FormatNumber(static_cast<double>(snapshot.recent.requests) / seconds),
                         FormatByteRate(static_cast<double>(snapshot.recent.bytes) / seconds),
                         FormatPercentile(snapshot.recent.latency, 99), Count(errors, "error"),
                         snapshot.in_flight);
}

std::string ToText(const Report& report) {
  std::vector<std::string> parts;
  for (const Table& table : Tabulate(report)) parts.push_back(ToText(table));
  if (const std::string conclusion = ConclusionOf(report); !conclusion.empty())
    parts.push_back(conclusion + '\n');
  return absl::StrJoin(parts, "\n");
}

}  // namespace tensorslice::load
