#include "shuffle_pattern.h"

#include <algorithm>
#include <cassert>
#include <limits>

#include "row_cursor.h"

namespace tensorslice::cpu {
namespace {

// For each byte of a vector of output, where it is in the source.
using ByteOffsets = std::array<int64_t, kShuffleBytes>;

// Fills `tables` with the fewest windows that cover the first `wanted` bytes, and that lie between
// the lowest and the highest of all `offsets`. Returns false if that cannot be done.
bool BuildTables(const ByteOffsets& offsets, int wanted, ShuffleTables& tables) {
  constexpr int64_t kNone = std::numeric_limits<int64_t>::max();
  const auto [lowest, highest] = std::ranges::minmax(offsets);
  const int64_t last_window = highest + 1 - kShuffleBytes;
  // The offsets can span less than a vector if a list repeats a position.
  if (last_window < lowest) return false;

  int64_t uncovered = *std::min_element(offsets.begin(), offsets.begin() + wanted);
  for (tables.loads = 0; uncovered != kNone; ++tables.loads) {
    if (tables.loads == kMaxShuffleLoads) return false;
    const int64_t window = tables.windows[tables.loads] = std::min(uncovered, last_window);
    auto& lookup = tables.lookups[tables.loads];
    lookup.fill(ShuffleTables::kZero);
    uncovered = kNone;
    for (int i = 0; i < wanted; ++i) {
      if (offsets[i] >= window + kShuffleBytes) {
        uncovered = std::min(uncovered, offsets[i]);
      } else if (offsets[i] >= window) {
        lookup[i] = static_cast<uint8_t>(offsets[i] - window);
      }
    }
  }
  return true;
}

}  // namespace

std::optional<ShufflePattern> ShufflePattern::Make(const CopyAxis& columns,
                                                   std::span<const CopyAxis> cell_axes,
                                                   int element_bytes) {
  assert(columns.list == nullptr);
  int elements = 1;
  for (const CopyAxis& axis : cell_axes) elements *= static_cast<int>(axis.count);
  assert(elements * element_bytes <= kShuffleBytes);
  std::array<int64_t, kShuffleBytes> element_offsets{};
  RowCursor(cell_axes, 0).Next(std::span(element_offsets).first(elements));

  ByteOffsets first_bytes{};
  int cell_bytes = 0;
  for (int element = 0; element < elements; ++element) {
    for (int i = 0; i < element_bytes; ++i) {
      first_bytes[cell_bytes++] = element_offsets[element] + i;
    }
  }
  ByteOffsets last_bytes{};
  std::copy_n(first_bytes.begin(), cell_bytes, last_bytes.end() - cell_bytes);
  for (int i = cell_bytes, j = kShuffleBytes - 1 - i; j >= 0; ++i, --j) {
    first_bytes[i] = first_bytes[i - cell_bytes] + columns.byte_stride;
    last_bytes[j] = last_bytes[j + cell_bytes] - columns.byte_stride;
  }

  const int cells = kShuffleBytes / cell_bytes;
  ShufflePattern pattern{.cells_per_vector = cells};
  if (!BuildTables(first_bytes, cells * cell_bytes, pattern.body) ||
      !BuildTables(last_bytes, kShuffleBytes, pattern.tail)) {
    return std::nullopt;
  }
  return pattern;
}

}  // namespace tensorslice::cpu
