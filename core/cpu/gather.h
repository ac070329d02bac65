#pragma once

#include <cstdint>

#include "rows.h"

namespace tensorslice::cpu {

inline constexpr int64_t kMaxGatherBytes = 64;

// The general kernel, which moves each cell on its own. A cell has at most kMaxGatherBytes.
void Gather(const Rows& rows);

// Sets every cell to the one at `rows.source`, whose size is a power of two up to 16.
void Repeat(const Rows& rows);

}  // namespace tensorslice::cpu
