#include "output/drawing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "encode/numbers.h"

namespace tensorslice::cli {
namespace {

std::pair<double, double> RangeOf(DataType type, std::span<const double> values) {
  ShadeRange range(type, std::ssize(values));
  for (const double value : values) range.Add(value);
  return std::move(range).Choose();
}

std::string Paint(int layer, const std::array<uint8_t, 3>& color) {
  return absl::StrFormat("\x1b[%d;2;%d;%d;%dm", layer, color[0], color[1], color[2]);
}

}  // namespace

// Heights round up, so that a bin with a single value still shows. The outer bins have the
// outliers.
std::string DrawHistogram(const Tensor& elements) {
  constexpr std::array kBars = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const std::vector<double> values = ToDoubles(elements.spec().type(), elements.bytes());
  const auto [low, high] = RangeOf(elements.spec().type(), values);
  if (low == high) return "";
  std::array<size_t, 32> counts{};
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    const double place = FractionOf(value, low, high) * counts.size();
    ++counts[std::min(static_cast<size_t>(place), counts.size() - 1)];
  }
  const size_t most = std::ranges::max(counts);
  std::string bars;
  for (const size_t count : counts) bars += kBars[(count * (kBars.size() - 1) + most - 1) / most];
  return absl::StrFormat("%.4g |%s| %.4g", low, bars, high);
}

std::string Draw(const Tensor& matrix, int64_t zoom, const Shading& shading) {
  constexpr int kAbove = 38;
  constexpr int kBelow = 48;
  constexpr const char* kEndOfLine = "\x1b[0m\n";
  const std::vector<double> values = ToDoubles(matrix.spec().type(), matrix.bytes());
  const auto range = shading.range ? *shading.range : RangeOf(matrix.spec().type(), values);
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
