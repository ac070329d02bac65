#pragma once

#include <cstdint>

#include "rows.h"

namespace tensorslice::cpu {

inline constexpr int64_t kMaxGatherBytes = 64;

// The general kernel, which moves each cell on its own. A cell has at most kMaxGatherBytes.
void Gather(const Rows& rows);

}  // namespace tensorslice::cpu
