#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <unordered_map>
#include <vector>

#include "reader/partition.h"
#include "reader/source.h"
#include "storage/fetch.h"

namespace tensorslice {

inline constexpr int64_t kPageBytes = 4096;

// Spans of a source that are at most this far apart are read as one, with what lies between.
inline int64_t GapWorthReading(const Source& source) {
  return source.is_far() ? kMaxJoinedGapBytes : kPageBytes;
}

// A chunk, or a block of a flat array.
struct Cell {
  bool operator==(const Cell&) const = default;

  const Source* source;
  int64_t number;  // In the source's grid.
};

// The pieces of a read, by cell. Sources keep the order in which they were added, and the cells of
// each are in the order of their numbers.
class Schedule {
 public:
  // A call's demand covers this much for its schedule.
  static constexpr int64_t kUsualBytes = 64 << 10;

  // The source, and what the transfer borrows, must outlive the schedule.
  absl::Status Add(const Source& source, const Transfer& transfer, std::span<std::byte> out,
                   ReserveBytes reserve);

  // Call it after the last Add, and before the rest.
  void Sort();

  // Cells are taken by a position below their count. These calls are thread-safe.
  int64_t cell_count() const { return std::ssize(starts_); }
  Cell CellAt(int64_t position) const { return CellOf(uses_[starts_[position]]); }
  absl::Status ForEachPiece(int64_t position, Plan::TransferVisitor visit) const;

  // Returns the bytes of the cell that its pieces read, in order, and with small gaps closed.
  std::vector<ByteRange> SpansOf(int64_t position) const;

  // Returns one range of a chunk that holds all that its pieces read.
  ByteRange HullOf(int64_t position) const;

  const std::vector<const Source*>& sources() const { return sources_; }

 private:
  // One partition's pieces in one cell.
  struct Use {
    size_t source;
    int64_t cell;
    const Partition* partition;
    int64_t position;  // Within the partition.
  };

  Cell CellOf(const Use& use) const { return {sources_[use.source], use.cell}; }

  std::vector<const Source*> sources_;
  std::unordered_map<const Source*, size_t> place_of_source_;
  std::deque<Partition> partitions_;
  std::vector<Use> uses_;
  std::vector<size_t> starts_;  // The first use of each cell.
};

}  // namespace tensorslice
