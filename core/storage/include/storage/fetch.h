// Across a network a read costs a round trip, so ranges that lie close share a request.
#pragma once

#include <cstdint>
#include <span>

#include "storage/blob.h"

namespace tensorslice {

// Ranges that are at most this far apart share a request, as long as that stays within the second.
inline constexpr int64_t kMaxJoinedGapBytes = int64_t{32} << 10U;
inline constexpr int64_t kMaxJoinedBytes = int64_t{4} << 20U;

struct WantedRange {
  BlobPointer blob;
  ByteRange range;
  PendingPointer<FetchedBytes> fetch;  // The answer may have more than `range`.
};

// Gives each range a fetch, and joins those that lie close, in whatever order they are listed. The
// requests start in the order in which they are first wanted.
void StartFetches(std::span<WantedRange* const> wanted);

}  // namespace tensorslice
