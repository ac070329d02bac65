// What a chain of steps comes down to: nested loops over the addresses of a source.
//
// An element's address is the sum of its coordinates times the source's strides, which may be in
// any unit. Element n of the result, in row-major order, takes one position from each loop. If any
// of those is padding, the element is a fill value. Otherwise it is read at the origin plus their
// offsets, and cast. So a loop may span several axes of the result, and an axis several loops.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tensorslice/steps.h"

namespace tensorslice {

// A view's tables may have this many entries in all. Each takes 8 bytes.
inline constexpr int64_t kMaxTableEntries = int64_t{1} << 24U;

// Consecutive positions of a loop. Position i has the offset `offset + step * (list ? list[i] :
// i)`.
struct Segment {
  int64_t first = 0;  // This is where it starts in its loop.
  int64_t count = 0;
  int64_t offset = 0;
  int64_t step = 0;
  const int64_t* list = nullptr;  // No entry is negative.
  int fill = 0;  // Unless it is 0, the positions are padding. Where two meet, the higher wins.

  int64_t OffsetAt(int64_t i) const { return offset + step * (list != nullptr ? list[i] : i); }
};

struct Loop {
  absl::InlinedVector<Segment, 1> segments;  // None is empty.

  int64_t count() const {
    return segments.empty() ? 0 : segments.back().first + segments.back().count;
  }

  // Returns the segment that holds `position`.
  const Segment& SegmentAt(int64_t position) const;
};

// Room for one element of any type.
using Element = std::array<std::byte, 16>;

// It is asked before a table is built, with its size in bytes. An error ends the planning.
using ReserveBytes = absl::FunctionRef<absl::Status(int64_t)>;

inline absl::Status ReserveFreely(int64_t /*bytes*/) { return absl::OkStatus(); }

struct View {
  // Applies `steps` to all of a source. It touches no data, and fails on whatever NumPy would.
  static absl::StatusOr<View> Make(const Steps& steps, const TensorSpec& source,
                                   const PerAxis<int64_t>& strides,
                                   ReserveBytes reserve = ReserveFreely);

  // Applies one more step. After an error, the view is of no use.
  absl::Status Apply(const Step& step, ReserveBytes reserve = ReserveFreely);

  TensorSpec result;
  int64_t origin = 0;
  int fill = 0;             // As in a segment, for all elements.
  std::vector<Loop> loops;  // Outermost first.

  std::vector<DataType> types;  // The NumberTypeOf the source, and then that of each cast.
  std::vector<Element> fills;   // Fill n is at n - 1, in the result's type.

  std::vector<std::shared_ptr<const IndexList>> tables;  // The segments' lists point into these.
  int64_t table_entries = 0;
};

}  // namespace tensorslice
