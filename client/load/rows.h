// The ids of a request for rows.
#pragma once

#include <cstdint>

#include "load/options.h"
#include "random.h"

namespace tensorslice::load {

// Returns ids below `length`, which must be positive. The popular rows of a skewed load are spread
// over the tensor, since neighbours would share pages and chunks, and flatter the caches.
IndexList PickIds(const RandomRows& rows, int64_t length, Random& random);

// Returns the ids that follow those of `turn` earlier picks.
IndexList PickIds(const ReplayedRows& rows, int64_t turn);

}  // namespace tensorslice::load
