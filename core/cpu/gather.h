#pragma once

#include <cstdint>

#include "rows.h"

namespace tensorslice::cpu {

inline constexpr int64_t kMaxGatherBytes = 64;

// The general kernel: moves each cell, of up to kMaxGatherBytes, on its own.
void Gather(const Rows& rows);

}  // namespace tensorslice::cpu
