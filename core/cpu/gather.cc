#include "gather.h"

#include <cstring>

namespace tensorslice::cpu {
namespace {

// A cell is one move of kMove bytes if kExact, and else two that overlap.
template <int64_t kMove, bool kExact>
void GatherCells(const Rows rows) {
  const int64_t cell_bytes = kExact ? kMove : rows.cell_bytes;
  const auto move = [cell_bytes](const std::byte* from, std::byte* to) {
    std::memcpy(to, from, kMove);
    if (!kExact) std::memcpy(to + cell_bytes - kMove, from + cell_bytes - kMove, kMove);
  };
  const auto [count, stride, list] = rows.columns;
  for (int64_t row = 0; row < rows.count; ++row) {
    const std::byte* from = rows.From(row);
    std::byte* to = rows.To(row);
    if (list != nullptr) {
      for (int64_t i = 0; i < count; ++i) move(from + list[i] * stride, to + i * cell_bytes);
    } else {
      for (int64_t i = 0; i < count; ++i) move(from + i * stride, to + i * cell_bytes);
    }
  }
}

template <int64_t kMove>
void GatherBySize(const Rows& rows) {
  if (rows.cell_bytes == kMove) {
    GatherCells<kMove, true>(rows);
  } else if (rows.cell_bytes > kMove) {
    GatherCells<kMove, false>(rows);
  } else if constexpr (kMove > 1) {
    GatherBySize<kMove / 2>(rows);
  }
}

}  // namespace

void Gather(const Rows& rows) { GatherBySize<kMaxGatherBytes / 2>(rows); }

}  // namespace tensorslice::cpu
