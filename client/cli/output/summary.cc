#include "output/summary.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "absl/strings/str_format.h"
#include "output/element_text.h"
#include "output/numbers.h"

namespace tensorslice::cli {
namespace {

// Doubles cannot tell the widest integers apart.
bool IsLess(const Tensor& elements, std::span<const double> values, size_t a, size_t b) {
  const DataType type = NumberTypeOf(elements.spec().type());
  if (type == DataType::kInt64)
    return elements.values<int64_t>()[a] < elements.values<int64_t>()[b];
  if (type == DataType::kUint64)
    return elements.values<uint64_t>()[a] < elements.values<uint64_t>()[b];
  return values[a] < values[b];
}

std::string TextAt(const Tensor& elements, size_t position) {
  const DataType type = elements.spec().type();
  const size_t width = ByteWidth(type);
  return StyleElements(*TensorSpec::Make(type, {}),
                       elements.bytes().subspan(position * width, width))(0);
}

// Heights round up, so that a bin with a single value still shows.
std::string HistogramOf(std::span<const double> values, const FiniteRange& range) {
  constexpr std::array kBars = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  std::array<size_t, 32> counts{};
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    const double place = FractionOf(value, range.low, range.high) * counts.size();
    ++counts[std::min(static_cast<size_t>(place), counts.size() - 1)];
  }
  const size_t most = std::ranges::max(counts);
  std::string bars;
  for (const size_t count : counts) bars += kBars[(count * (kBars.size() - 1) + most - 1) / most];
  return absl::StrFormat("%.4g |%s| %.4g", range.low, bars, range.high);
}

std::string Paint(int layer, const std::array<uint8_t, 3>& color) {
  return absl::StrFormat("\x1b[%d;2;%d;%d;%dm", layer, color[0], color[1], color[2]);
}

}  // namespace

std::vector<std::pair<std::string, std::string>> Summarise(const Tensor& elements) {
  const DataType type = elements.spec().type();
  const std::vector<double> values = ToDoubles(type, elements.bytes());
  std::optional<size_t> lowest;
  std::optional<size_t> highest;
  long double sum = 0;
  size_t missing = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) {
      ++missing;
      continue;
    }
    if (!lowest || IsLess(elements, values, i, *lowest)) lowest = i;
    if (!highest || IsLess(elements, values, *highest, i)) highest = i;
    sum += values[i];
  }
  std::vector<std::pair<std::string, std::string>> lines;
  if (lowest && highest)
    lines = {{"min", TextAt(elements, *lowest)}, {"max", TextAt(elements, *highest)}};
  if (lowest && !IsTime(type))
    lines.emplace_back(
        "mean",
        absl::StrFormat(
            "%.6g", std::isnan(sum) ? NAN : static_cast<double>(sum / (values.size() - missing))));
  if (IsTime(type) || TraitsOf(type).exponent_bits > 0)
    lines.emplace_back(IsTime(type) ? "NaT" : "NaN", std::to_string(missing));
  FiniteRange range;
  range.Widen(values);
  if (range.low < range.high && !IsTime(type))
    lines.emplace_back("spread", HistogramOf(values, range));
  return lines;
}

std::string Draw(const Tensor& matrix, int64_t zoom, const Shading& shading) {
  constexpr int kAbove = 38;
  constexpr int kBelow = 48;
  constexpr const char* kEndOfLine = "\x1b[0m\n";
  const std::vector<double> values = ToDoubles(matrix.spec().type(), matrix.bytes());
  FiniteRange seen;
  seen.Widen(values);
  if (seen.low > seen.high) seen = {0, 0};
  const std::pair<double, double> range = shading.range.value_or(std::pair(seen.low, seen.high));
  const Colormap colormap = shading.colormap.value_or(Colormap::kViridis);
  const Shape& shape = matrix.spec().shape();
  const auto color_at = [&](int64_t y, int64_t x) {
    return ColorOf(colormap,
                   FractionOf(values[y / zoom * shape[1] + x / zoom], range.first, range.second));
  };
  std::string text;
  for (int64_t y = 0; y < shape[0] * zoom; y += 2) {
    for (int64_t x = 0; x < shape[1] * zoom; ++x) {
      text += Paint(kAbove, color_at(y, x));
      if (y + 1 < shape[0] * zoom) text += Paint(kBelow, color_at(y + 1, x));
      text += "▀";
    }
    text += kEndOfLine;
  }
  absl::StrAppendFormat(&text, "%.4g ", range.first);
  constexpr int kShades = 24;
  for (int i = 0; i <= kShades; ++i)
    text += Paint(kBelow, ColorOf(colormap, static_cast<double>(i) / kShades)) + ' ';
  return absl::StrFormat("%s\x1b[0m %.4g\n", text, range.second);
}

}  // namespace tensorslice::cli
