// Across a network a read costs a round trip, so ranges that lie close share a request.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "storage/blob.h"

namespace tensorslice {

// Ranges that are at most this far apart share a request.
inline constexpr int64_t kMaxJoinedGapBytes = int64_t{32} << 10U;

// Returns the size of such a request, when so much is wanted in all. Each request costs a store
// time, and yet several must run at once.
constexpr int64_t MaxJoinedBytesOf(int64_t total_bytes) {
  return std::clamp<int64_t>(total_bytes / 4, 4 << 20, 32 << 20);
}

struct WantedRange {
  BlobPointer blob;
  ByteRange range;
  PendingPointer<FetchedBytes> fetch;  // The answer may have more than `range`.
};

// Gives each range a fetch, and joins those that lie close, in whatever order they are listed. The
// requests start in the order in which they are first wanted.
void StartFetches(std::span<WantedRange* const> wanted);

}  // namespace tensorslice
