// The ranges of a remote flat array that reads have fetched, in the cache of chunks. Each block has
// one entry, with all of its ranges.
#pragma once

#include <span>

#include "schedule.h"

namespace tensorslice {

// Gives each range that is kept a fetch, which is done.
void RecallRanges(const Cell& block, std::span<WantedRange> wanted);

// Keeps copies of the ranges, whose fetches have succeeded, if the cache has room.
void KeepRanges(const Cell& block, std::span<const WantedRange> fetched);

}  // namespace tensorslice
