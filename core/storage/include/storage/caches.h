#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

#include "budget/cache.h"

namespace tensorslice {

// A block of a deflated zip member counts as a chunk too.
struct ChunkCounts {
  std::atomic<int64_t> read = 0;
  std::atomic<int64_t> decoded = 0;
  std::atomic<int64_t> found_in_cache = 0;
};

// What all readers of files share. Each value is keyed by what it was made from: a file's
// fingerprint, and the part of the file. Must outlive the readers.
struct Caches {
  Caches(const std::shared_ptr<Admission>& budget, int64_t chunk_bytes)
      : chunks(budget, chunk_bytes),
        headers(budget, std::min<int64_t>(1 << 30, budget->limits().memory_bytes / 2)),
        joins(budget, budget->limits().memory_bytes / 2),
        admission(budget) {}

  // Whether a read that decodes so much would only push everything else out of the cache.
  bool IsScan(int64_t decoded_bytes) const { return decoded_bytes > chunks.capacity_bytes() / 2; }

  Cache chunks;  // Made first, so that it is the first to give way.
  Cache headers;
  Cache joins;  // Apart, so that the headers of a join's members do not push the join out.
  ChunkCounts counts;
  const std::shared_ptr<Admission> admission;  // For what making a value takes for a while.
};

}  // namespace tensorslice
