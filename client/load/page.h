// The parts of an HTML page that runs no script and fetches nothing. Each function escapes the
// text that it is given.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tables.h"

namespace tensorslice::load {

struct Point {
  double x = 0;
  std::optional<double> y;  // A point without a value leaves a gap in the line.
};

struct Series {
  std::string name;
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
Axis LinearAxis(double highest, const char* unit = "");

// Returns an axis of percentiles, and where one lies on it. Each unit is one more nine: p90, p99.
Axis AxisOfNines();
inline double NinesOf(double percent) { return -std::log10(1 - percent / 100); }

// Returns a chart of up to three `lines`.
std::string Plot(const char* title, const Axis& x_axis, const std::vector<Series>& lines,
                 bool logarithmic);

std::string ToHtml(const Table& table);
std::string EscapeHtml(const std::string& text);

// Both are HTML.
std::string Page(std::string_view heading, std::string_view body);

}  // namespace tensorslice::load
