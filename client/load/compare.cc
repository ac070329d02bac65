// Two saved reports side by side. Either may lack any field but the latencies.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "load/report.h"
#include "page.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::load {
namespace {

using Runs = std::array<nlohmann::json, 2>;

struct Field {
  std::string label;
  std::string pointer;
  double unit = 1;
};

const nlohmann::json& At(const nlohmann::json& run, std::string_view pointer) {
  static const nlohmann::json kMissing;
  const nlohmann::json::json_pointer path{std::string(pointer)};
  return run.contains(path) ? run[path] : kMissing;
}

std::optional<double> NumberAt(const nlohmann::json& run, const std::string& pointer) {
  const nlohmann::json& value = At(run, pointer);
  return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
}

Table CompareSettings(const Runs& runs, const std::array<std::string, 2>& names) {
  Table table{Table::Kind::kProse};
  for (size_t i = 0; i < runs.size(); ++i) {
    table.rows.push_back({i == 0 ? "first" : "second", names[i]});
    for (const Field& field : std::vector<Field>{{"date", "/date"},
                                                 {"command", "/command"},
                                                 {"load", "/load/description"},
                                                 {"tester's version", "/tester/version"},
                                                 {"tester's CPU", "/tester/cpu"},
                                                 {"server's version", "/servers/0/version"},
                                                 {"server's CPU", "/servers/0/cpu"},
                                                 {"transport", "/servers/0/transport"},
                                                 {"result", "/result"},
                                                 {"conclusion", "/search/conclusion"}}) {
      if (const nlohmann::json& text = At(runs[i], field.pointer); text.is_string())
        table.rows.push_back({"  " + field.label, Escape(text.get<std::string>())});
    }
  }
  return table;
}

Table CompareFigures(const Runs& runs) {
  constexpr double kMebibyte = 1U << 20U;
  std::vector<Field> fields = {{"highest rate", "/search/highest_rate"},
                               {"requests/s", "/requests_per_second"},
                               {"MiB/s", "/bytes_per_second", kMebibyte}};
  for (const NamedPercentile& level : kPercentiles)
    fields.push_back({std::string(level.name) + ", ms", std::string("/latency_ms/") + level.name});
  fields.insert(fields.end(),
                {{"errors", "/errors"},
                 {"server's cores busy", "/servers/0/usage/cores"},
                 {"server's resident MiB", "/servers/0/usage/resident_bytes", kMebibyte}});
  Table table{Table::Kind::kFigures, {{"", "first", "second", "change"}}};
  for (const Field& field : fields) {
    const std::optional<double> first = NumberAt(runs[0], field.pointer);
    const std::optional<double> second = NumberAt(runs[1], field.pointer);
    const auto text = [&](std::optional<double> value) {
      return value ? FormatNumber(*value / field.unit) : "-";
    };
    if (!first && !second) continue;
    table.rows.push_back(
        {field.label, text(first), text(second),
         first > 0.0 && second ? absl::StrFormat("%+.0f%%", (*second / *first - 1) * 100) : "-"});
  }
  return table;
}

std::string PlotBoth(const Runs& runs, const std::array<std::string, 2>& names) {
  std::vector<Series> percentiles = {{names[0]}, {names[1]}};
  std::vector<Series> searches = percentiles;
  double highest_rate = 0;
  for (size_t i = 0; i < runs.size(); ++i) {
    for (const NamedPercentile& level : std::span(kPercentiles).first(kPercentiles.size() - 1))
      percentiles[i].points.push_back(
          {NinesOf(level.percent), NumberAt(runs[i], std::string("/latency_ms/") + level.name)});
    for (const nlohmann::json& trial : At(runs[i], "/search/trials")) {
      const double rate = std::clamp(NumberAt(trial, "/rate").value_or(0), 0.0, 1e12);
      searches[i].points.push_back({rate, NumberAt(trial, "/p99_ms")});
      highest_rate = std::max(highest_rate, rate);
    }
    std::ranges::sort(searches[i].points, {}, &Point::x);
  }
  return Plot("Latency by percentile, ms", AxisOfNines(), percentiles, /*logarithmic=*/true) +
         (highest_rate > 0 ? Plot("p99 by rate, ms", LinearAxis(highest_rate, "/s"), searches,
                                  /*logarithmic=*/true)
                           : "");
}

}  // namespace

absl::StatusOr<Comparison> Compare(const std::array<SavedReport, 2>& reports) {
  Runs runs;
  std::array<std::string, 2> names;
  for (size_t i = 0; i < runs.size(); ++i) {
    runs[i] = nlohmann::json::parse(reports[i].json, nullptr, /*allow_exceptions=*/false);
    names[i] = Escape(reports[i].name);
    if (!At(runs[i], "/latency_ms").is_object())
      return absl::InvalidArgumentError(Quote(reports[i].name) +
                                        " is not what 'load --json' prints");
  }
  const Table settings = CompareSettings(runs, names);
  const Table figures = CompareFigures(runs);
  return Comparison{
      ToText(settings) + '\n' + ToText(figures),
      Page("two runs", ToHtml(settings) + ToHtml(figures) + "<div class=\"plots\">\n" +
                           PlotBoth(runs, names) + "</div>\n")};
}

}  // namespace tensorslice::load
