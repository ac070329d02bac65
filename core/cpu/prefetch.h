// One core is limited by how many cache misses it has in flight, and the hardware's prefetcher
// starts afresh at each row and page. So every kernel asks for its source and its output ahead of
// time. A prefetch is no access: it may name any address.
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

// For a kernel that walks each row in equal steps: where it will read kPrefetchBytes later. That is
// some rows ahead if they are short, and else further along the row or early in the next.
class Lookahead {
 public:
  // `pitch` is the distance between steps in the source, and `step_bytes` the least each reads.
  Lookahead(int64_t steps, int64_t pitch, int64_t step_bytes) : row_pitch_(steps * pitch) {
    const int64_t fetched = std::max(step_bytes, std::min(std::abs(pitch), kCacheLineBytes));
    const bool long_rows = steps * fetched > kPrefetchBytes;
    const int64_t steps_ahead = long_rows ? kPrefetchBytes / fetched : 0;
    rows_ahead_ = long_rows ? 0 : std::min(kPrefetchBytes / (steps * fetched), Rows::kLookahead);
    along_ = steps_ahead * pitch;
    turn_ = steps - steps_ahead;
  }

  // What to add to the addresses that one row reads.
  struct Distances {
    int64_t turn;
    int64_t before_turn;
    int64_t after_turn;

    int64_t At(int64_t step) const { return step < turn ? before_turn : after_turn; }

    // The step, at most `steps`, up to which At(step) holds.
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
