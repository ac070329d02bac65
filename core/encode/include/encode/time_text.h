#pragma once

#include <cstdint>
#include <string>

#include "tensorslice/data_type.h"

namespace tensorslice {

// Returns a datetime64 or a timedelta64 as NumPy prints one alone: "2024-01-31T12", "5 seconds".
std::string FormatTime(int64_t count, DataType type);

}  // namespace tensorslice
