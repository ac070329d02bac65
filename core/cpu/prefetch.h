// One core is limited by how many cache misses it has in flight, and the hardware's prefetcher
// starts afresh at each row and page. So every kernel asks for its source and its output
// kPrefetchBytes ahead of where it works. A prefetch is not an access, so it may name any address.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "rows.h"

namespace tensorslice::cpu {

inline constexpr int64_t kPrefetchBytes = 2048;

// Whatever only prefetches must be inlined by force: g++ deletes calls to it as having no effect.
[[gnu::always_inline]] inline void Prefetch(const std::byte* base, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its buffer.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset));
}

[[gnu::always_inline]] inline void PrefetchOutput(const std::byte* to) {
  Prefetch(to, kPrefetchBytes);
}

// Asks for the first and the last line of a later row's output, which may not be streamed.
[[gnu::always_inline]] inline void PrefetchEdges(const Rows& rows, int64_t row) {
  const std::byte* later = rows.To(std::min(row + 4, rows.count - 1));
  Prefetch(later, 0);
  Prefetch(later, rows.RowBytes() - 1);
}

// Works out, for a kernel that walks each row in equal steps, where it will read kPrefetchBytes
// later. That is some rows ahead if rows are short, and otherwise further along the row or early in
// the next.
class Lookahead {
 public:
  // A row takes `steps` steps, which lie `pitch` bytes apart in the source and each read at least
  // `step_bytes`.
  Lookahead(int64_t steps, int64_t pitch, int64_t step_bytes) : row_pitch_(steps * pitch) {
    const int64_t fetched = std::max(step_bytes, std::min(std::abs(pitch), kCacheLineBytes));
    const bool long_rows = steps * fetched > kPrefetchBytes;
    const int64_t steps_ahead = long_rows ? kPrefetchBytes / fetched : 0;
    rows_ahead_ = long_rows ? 0 : std::min(kPrefetchBytes / (steps * fetched), Rows::kLookahead);
    along_ = steps_ahead * pitch;
    turn_ = steps - steps_ahead;
  }

  // What to add to an address that one row reads, to get the address to prefetch. The distance
  // changes at step `turn`, from which on the prefetches fall in the next row.
  struct Distances {
    int64_t turn;
    int64_t before_turn;
    int64_t after_turn;

    int64_t At(int64_t step) const { return step < turn ? before_turn : after_turn; }

    // Returns the first later step at which At() may change, or else `steps`.
    int64_t Until(int64_t step, int64_t steps) const { return step < turn ? turn : steps; }
  };

  Distances ForRow(const Rows& rows, int64_t row) const {
    const int64_t* offset = &rows.offsets[row];
    return {turn_, along_ + offset[rows_ahead_] - offset[0],
            along_ + offset[1] - offset[0] - row_pitch_};
  }

 private:
  int64_t row_pitch_;
  int64_t rows_ahead_;
  int64_t along_;
  int64_t turn_;  // The first step that looks into the next row.
};

}  // namespace tensorslice::cpu
