#pragma once

#include <span>
#include <string_view>

#include "tensorslice/layout.h"

namespace tensorslice::bench {

struct Case {
  std::string_view name;
  DataType type;
  Shape shape;
  std::string_view index;
};

// The 18 slices of bench/kernels/cases.py.
std::span<const Case> Cases();

}  // namespace tensorslice::bench
