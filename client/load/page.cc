#include "page.h"

#include <array>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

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
h1 { font-size: 1.5em; } .conclusion { font-size: 1.2em; font-weight: bold; }
.passed { color: #1a8f4a; } .failed { color: #d33; } .interrupted, .inconclusive { color: #b77400; }
.table { overflow-x: auto; margin: 1.5em 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2em 1.5em .2em 0; text-align: left; vertical-align: top; white-space: nowrap; }
.prose td + td { white-space: normal; overflow-wrap: anywhere; }
.prose td:first-child { opacity: .7; }
.figures tr { border-bottom: 1px solid #8884; }
.figures tr > * + * { text-align: right; }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26em, 100%), 1fr));
         gap: 1.5em; }
figure { margin: 0; } figcaption span { margin-left: 1em; overflow-wrap: anywhere; }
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

}  // namespace

Axis LinearAxis(double highest, const char* unit) {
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

Axis AxisOfNines() { return {{{0, "min"}, {1, "p90"}, {2, "p99"}, {3, "p99.9"}, {4, "p99.99"}}}; }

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
                          EscapeHtml(lines[i].name));
  }
  return absl::StrFormat(R"(<figure><figcaption><b>%s</b>%s</figcaption>)"
                         R"(<svg viewBox="0 0 520 240" role="img" aria-label="%s">%s</svg>)"
                         "</figure>\n",
                         title, legend, title, picture);
}

std::string EscapeHtml(const std::string& text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

std::string ToHtml(const Table& table) {
  const bool figures = table.kind == Table::Kind::kFigures;
  std::string html =
      absl::StrFormat(R"(<div class="table"><table class="%s">)", figures ? "figures" : "prose");
  for (const auto& row : table.rows) {
    const char* tag = figures && &row == &table.rows.front() ? "th" : "td";
    html += "\n<tr>";
    for (const std::string& cell : row) {
      absl::StrAppendFormat(&html, "<%s>%s</%s>", tag, EscapeHtml(cell), tag);
    }
    html += "</tr>";
  }
  return html + "\n</table></div>\n";
}

std::string Page(std::string_view heading, std::string_view body) {
  return absl::StrFormat("%s<h1>tensorslice load: %s</h1>\n%s</html>\n", kHead, heading, body);
}

}  // namespace tensorslice::load
