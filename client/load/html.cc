#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "load/report.h"
#include "tables.h"

namespace tensorslice::load {
namespace {

constexpr const char* kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>tensorslice load</title>
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 66em; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; }
.passed { color: #1a8f4a; } .failed { color: #d33; } .interrupted { color: #b77400; }
.table { overflow-x: auto; margin: 1.5em 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2em 1.5em .2em 0; text-align: left; vertical-align: top; white-space: nowrap; }
.prose td + td { white-space: normal; overflow-wrap: anywhere; }
.prose td:first-child { opacity: .7; }
.figures tr { border-bottom: 1px solid #8884; }
.figures tr > * + * { text-align: right; }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26em, 100%), 1fr));
         gap: 1.5em; }
figure { margin: 0; } figcaption span { margin-left: 1em; }
svg text { font-size: 12px; fill: currentColor; } svg line { stroke: #8884; }
svg path { fill: none; stroke-width: 1.75; stroke-linejoin: round; stroke-linecap: round; }
svg path + path:last-child { stroke-dasharray: 2 5; }
</style>
)";

// The edges of the plotting area, within a picture of 520 by 240.
constexpr double kLeft = 56;
constexpr double kRight = 496;
constexpr double kTop = 12;
constexpr double kBottom = 214;

constexpr std::array<const char*, 3> kColors = {"#2f7ed8", "#e08a00", "#c2408f"};

struct Point {
  double x = 0;
  std::optional<double> y;  // A point without a value leaves a gap in the line.
};

struct Series {
  const char* name;
  std::vector<Point> points;
};

struct Tick {
  double value = 0;
  std::string label;
};

// An axis of a plot, which runs from its first tick to its last.
struct Axis {
  // Returns where `value` lies along the axis, from 0 to 1.
  double Place(double value) const {
    const double low = ticks.front().value;
    const double high = ticks.back().value;
    if (!logarithmic) return (value - low) / (high - low);
    return std::log(std::max(value, low) / low) / std::log(high / low);
  }

  std::vector<Tick> ticks;
  bool logarithmic = false;
};

// Returns an axis from 0, in about five steps of 1, 2 or 5 times a power of ten.
Axis LinearAxis(double highest, const char* unit = "") {
  if (highest <= 0) highest = 1;
  const double power = std::pow(10, std::floor(std::log10(highest / 6)));
  const double least = highest / 6 / power;
  const double step = power * (least > 5 ? 10 : least > 2 ? 5 : 2);
  Axis axis;
  for (int i = 0; (i - 1) * step < highest; ++i) {
    axis.ticks.push_back({i * step, absl::StrFormat("%.8g%s", i * step, unit)});
  }
  return axis;
}

Axis LogarithmicAxis(double lowest, double highest) {
  Axis axis{.logarithmic = true};
  int exponent = static_cast<int>(std::floor(std::log10(lowest)));
  while (axis.ticks.size() < 2 || axis.ticks.back().value < highest) {
    const double value = std::pow(10, exponent++);
    axis.ticks.push_back({value, absl::StrFormat("%.8g", value)});
  }
  return axis;
}

Axis AxisFor(const std::vector<Series>& lines, bool logarithmic) {
  std::vector<double> values;
  for (const Series& line : lines) {
    for (const Point& point : line.points) {
      if (point.y > 0.0) values.push_back(*point.y);
    }
  }
  if (values.empty()) return LinearAxis(1);
  const auto [lowest, highest] = std::ranges::minmax(values);
  return logarithmic ? LogarithmicAxis(lowest, highest) : LinearAxis(highest);
}

std::string Plot(const char* title, const Axis& x_axis, const std::vector<Series>& lines,
                 bool logarithmic) {
  const Axis y_axis = AxisFor(lines, logarithmic);
  const auto x_of = [&](double x) { return std::lerp(kLeft, kRight, x_axis.Place(x)); };
  const auto y_of = [&](double y) { return std::lerp(kBottom, kTop, y_axis.Place(y)); };
  std::string legend;
  std::string picture;
  for (const Tick& tick : x_axis.ticks) {
    absl::StrAppendFormat(&picture, R"(<text x="%.1f" y="%g" text-anchor="middle">%s</text>)",
                          x_of(tick.value), kBottom + 18, tick.label);
  }
  for (const Tick& tick : y_axis.ticks) {
    const double y = y_of(tick.value);
    absl::StrAppendFormat(&picture, R"(<line x1="%g" x2="%g" y1="%.1f" y2="%.1f"/>)", kLeft, kRight,
                          y, y);
    absl::StrAppendFormat(&picture, R"(<text x="%g" y="%.1f" text-anchor="end">%s</text>)",
                          kLeft - 8, y + 4, tick.label);
  }
  for (size_t i = 0; i < lines.size(); ++i) {
    std::string path;
    bool drawing = false;
    for (const auto& [x, y] : lines[i].points) {
      // The line of no length makes a dot of a point between two gaps.
      if (y) absl::StrAppendFormat(&path, "%c%.1f %.1fh0", drawing ? 'L' : 'M', x_of(x), y_of(*y));
      drawing = y.has_value();
    }
    absl::StrAppendFormat(&picture, R"(<path stroke="%s" d="%s"/>)", kColors.at(i), path);
    absl::StrAppendFormat(&legend, R"(<span style="color: %s">%s</span>)", kColors.at(i),
                          lines[i].name);
  }
  return absl::StrFormat(R"(<figure><figcaption><b>%s</b>%s</figcaption>)"
                         R"(<svg viewBox="0 0 520 240" role="img" aria-label="%s">%s</svg>)"
                         "</figure>\n",
                         title, legend, title, picture);
}

std::optional<double> Milliseconds(const Histogram& histogram, double percent) {
  if (histogram.count() == 0) return std::nullopt;
  return absl::ToDoubleMilliseconds(histogram.Percentile(percent));
}

std::string PlotsOverTime(const Measurement& measured) {
  std::vector<Series> requests = {{"answered"}, {"failed"}};
  std::vector<Series> bytes = {{""}};
  std::vector<Series> latency = {{"p50"}, {"p99"}, {"max"}};
  // What is left after the last whole interval joins it: alone it would make a wild rate.
  const size_t count = std::max<int64_t>(measured.elapsed / measured.interval, 1);
  std::vector<Tally> tallies(count);
  for (size_t i = 0; i < measured.timeline.size(); ++i) {
    tallies[std::min(i, count - 1)].Merge(measured.timeline[i]);
  }
  const double elapsed = absl::ToDoubleSeconds(measured.elapsed);
  double begin = 0;
  for (const Tally& tally : tallies) {
    const double end =
        &tally == &tallies.back() ? elapsed : begin + absl::ToDoubleSeconds(measured.interval);
    const double middle = (begin + end) / 2;
    const auto rate = [&](int64_t amount) { return static_cast<double>(amount) / (end - begin); };
    requests[0].points.push_back({middle, rate(tally.requests)});
    requests[1].points.push_back({middle, rate(tally.errors)});
    bytes[0].points.push_back({middle, rate(tally.bytes) / (1U << 20U)});
    latency[0].points.push_back({middle, Milliseconds(tally.latency, 50)});
    latency[1].points.push_back({middle, Milliseconds(tally.latency, 99)});
    latency[2].points.push_back({middle, Milliseconds(tally.latency, 100)});
    begin = end;
  }
  const Axis time = LinearAxis(requests[0].points.back().x, " s");
  return Plot("Requests a second", time, requests, /*logarithmic=*/false) +
         Plot("MiB a second", time, bytes, /*logarithmic=*/false) +
         Plot("Latency over time, ms", time, latency, /*logarithmic=*/true);
}

// Plots latency against percentile. Each unit of the x axis is one more nine: p90, p99, p99.9.
std::string PlotOfPercentiles(const Tally& total) {
  constexpr int kStepsToANine = 20;
  const Axis nines{{{0, "min"}, {1, "p90"}, {2, "p99"}, {3, "p99.9"}, {4, "p99.99"}}};
  std::vector<Series> lines = {{"whole answer"}, {"first chunk"}};
  for (int step = 0; step <= 4 * kStepsToANine; ++step) {
    const double x = static_cast<double>(step) / kStepsToANine;
    const double percent = 100 * (1 - std::pow(10, -x));
    lines[0].points.push_back({x, Milliseconds(total.latency, percent)});
    lines[1].points.push_back({x, Milliseconds(total.first_chunk, percent)});
  }
  return Plot("Latency by percentile, ms", nines, lines, /*logarithmic=*/true);
}

std::string ToHtml(const Table& table) {
  const bool figures = table.kind == Table::Kind::kFigures;
  std::string html =
      absl::StrFormat(R"(<div class="table"><table class="%s">)", figures ? "figures" : "prose");
  for (const auto& row : table.rows) {
    const char* tag = figures && &row == &table.rows.front() ? "th" : "td";
    html += "\n<tr>";
    for (const std::string& cell : row) {
      const std::string text =
          absl::StrReplaceAll(cell, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
      absl::StrAppendFormat(&html, "<%s>%s</%s>", tag, text, tag);
    }
    html += "</tr>";
  }
  return html + "\n</table></div>\n";
}

}  // namespace

std::string ToHtml(const Report& report) {
  const Measurement& measured = report.measurement;
  const char* verdict = VerdictOf(report);
  std::string html = absl::StrFormat("%s<h1>tensorslice load: <span class=\"%s\">%s</span></h1>\n",
                                     kHead, verdict, verdict);
  for (const Table& table : Tabulate(report)) html += ToHtml(table);
  if (measured.elapsed > absl::ZeroDuration()) {
    html += "<div class=\"plots\">\n" + PlotsOverTime(measured) +
            PlotOfPercentiles(measured.total) + "</div>\n";
  }
  return html + "</html>\n";
}

}  // namespace tensorslice::load
