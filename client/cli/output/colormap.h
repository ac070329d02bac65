#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensorslice::cli {

enum class Colormap : uint8_t { kGray, kViridis, kMagma, kCoolwarm };

absl::StatusOr<Colormap> ParseColormap(std::string_view name);

// Returns where `value` lies from `low` to `high`, within 0 and 1. NaN gives NaN.
double FractionOf(double value, double low, double high);

// Returns red, green and blue for such a fraction. NaN is black.
std::array<uint8_t, 3> ColorOf(Colormap colormap, double fraction);

}  // namespace tensorslice::cli
