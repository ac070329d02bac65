#include "encode/colormap.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "tensorslice/internal/text.h"

namespace tensorslice {
namespace {

// Evenly spaced colours of Matplotlib's maps of the same names, in the enum's order.
constexpr size_t kSteps = 16;
constexpr auto kPalettes = std::to_array<std::array<uint32_t, kSteps + 1>>({
    {0x440154, 0x48186a, 0x472d7b, 0x424086, 0x3b528b, 0x33638d, 0x2c728e, 0x26828e, 0x21918c,
     0x1fa088, 0x28ae80, 0x3fbc73, 0x5ec962, 0x84d44b, 0xaddc30, 0xd8e219, 0xfde725},
    {0x000004, 0x0a0822, 0x1d1147, 0x36106b, 0x51127c, 0x6a1c81, 0x832681, 0x9c2e7f, 0xb73779,
     0xd0416f, 0xe75263, 0xf56b5c, 0xfc8961, 0xfea772, 0xfec488, 0xfde2a3, 0xfcfdbf},
    {0x3b4cc0, 0x4e68d8, 0x6282ea, 0x779af7, 0x8db0fe, 0xa3c2fe, 0xb9d0f9, 0xccd9ed, 0xdddcdc,
     0xecd3c5, 0xf5c4ac, 0xf7b093, 0xf4987a, 0xeb7d62, 0xdd5f4b, 0xca3b37, 0xb40426},
});

}  // namespace

absl::Status Shading::ParseRange(const std::string& text) {
  has_automatic_range = absl::EqualsIgnoreCase(text, "auto");
  if (has_automatic_range) return absl::OkStatus();
  const std::vector<std::string> parts =
      absl::StrSplit(text, absl::ByAnyChar(",: "), absl::SkipEmpty());
  auto& [low, high] = range.emplace();
  if (parts.size() == 2 && absl::SimpleAtod(parts[0], &low) && absl::SimpleAtod(parts[1], &high) &&
      std::isfinite(low) && std::isfinite(high) && low != high)
    return absl::OkStatus();
  return absl::InvalidArgumentError(Quote(text) + " is not two different numbers, such as 0,255");
}

absl::Status Shading::ParseColormap(const std::string& name) {
  constexpr auto kNames =
      std::to_array<std::pair<const char*, Colormap>>({{"gray", Colormap::kGray},
                                                       {"grey", Colormap::kGray},
                                                       {"viridis", Colormap::kViridis},
                                                       {"magma", Colormap::kMagma},
                                                       {"coolwarm", Colormap::kCoolwarm}});
  for (const auto& [known, map] : kNames) {
    if (!absl::EqualsIgnoreCase(name, known)) continue;
    colormap = map;
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(Quote(name) +
                                    " is not one of gray, viridis, magma and coolwarm");
}

// Halving first keeps the widest range finite.
double FractionOf(double value, double low, double high) {
  if (low == high && !std::isnan(value)) return value > high ? 1 : 0;
  return std::clamp((value / 2 - low / 2) / (high / 2 - low / 2), 0.0, 1.0);
}

std::array<uint8_t, 3> ColorOf(Colormap colormap, double fraction) {
  std::array<uint8_t, 3> color{};
  if (std::isnan(fraction)) return color;
  if (colormap == Colormap::kGray) {
    color.fill(static_cast<uint8_t>(std::lround(fraction * UINT8_MAX)));
    return color;
  }
  const auto& palette = kPalettes[static_cast<size_t>(colormap) - 1];
  const size_t step = std::min(static_cast<size_t>(fraction * kSteps), kSteps - 1);
  for (size_t i = 0; i < color.size(); ++i) {
    const auto part = [i](uint32_t rgb) {
      return static_cast<double>(rgb >> (16 - 8 * i) & 0xFFU);
    };
    color[i] =
        static_cast<uint8_t>(std::lround(std::lerp(part(palette[step]), part(palette[step + 1]),
                                                   fraction * kSteps - static_cast<double>(step))));
  }
  return color;
}

}  // namespace tensorslice
