#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"

namespace tensorslice {

enum class Colormap : uint8_t { kGray, kViridis, kMagma, kCoolwarm };

// How numbers become shades. By default the values choose the range.
struct Shading {
  bool is_asked_for() const { return has_automatic_range || range || colormap; }

  // These take "auto" or "LOW,HIGH", and a map's name.
  absl::Status ParseRange(const std::string& text);
  absl::Status ParseColormap(const std::string& name);

  bool has_automatic_range = false;
  std::optional<std::pair<double, double>> range;
  std::optional<Colormap> colormap;
};

// Returns where `value` lies from `low` to `high`, within 0 and 1. NaN gives NaN.
double FractionOf(double value, double low, double high);

// Returns red, green and blue for such a fraction. NaN is black.
std::array<uint8_t, 3> ColorOf(Colormap colormap, double fraction);

}  // namespace tensorslice
