// The one form of every index, dialect and chain of steps: nested loops over the addresses of a
// source.
//
// An element's address is the sum of its coordinates times the source's strides, which may be in
// any unit. Element n of the result, in row-major order, takes one position from each loop. If any
// of those is padding, the element is a fill value. Otherwise the element is read at the origin
// plus their offsets, and cast. So a loop may span several axes of the result, and an axis several
// loops.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tensorslice/decoding.h"
#include "tensorslice/dialects.h"
#include "tensorslice/steps.h"

namespace tensorslice {

// A view's tables may have this many entries in all. Each takes 8 bytes.
inline constexpr int64_t kMaxTableEntries = int64_t{1} << 24U;

// Consecutive positions of a loop. Position i has the offset `offset + step * (list ? list[i] :
// i)`.
struct Segment {
  int64_t first = 0;  // The position in the loop at which the segment starts.
  int64_t count = 0;
  int64_t offset = 0;
  int64_t step = 0;
  const int64_t* list = nullptr;  // No entry is negative.
  int fill = 0;  // If not 0, the positions are padding. Where two fills meet, the higher wins.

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

// Room for one scalar of any type.
using Element = std::array<std::byte, 16>;

// Called before a table is built, with the size of the table in bytes. An error ends the planning.
using ReserveBytes = absl::FunctionRef<absl::Status(int64_t)>;

inline absl::Status ReserveFreely(int64_t /*bytes*/) { return absl::OkStatus(); }

struct Summary;

struct View {
  // Applies `steps` to all of a source. Touches no data, and fails on whatever NumPy would.
  static absl::StatusOr<View> Make(const Steps& steps, const TensorSpec& source,
                                   const PerAxis<int64_t>& strides,
                                   ReserveBytes reserve = ReserveFreely);

  // Does the same in place, for `slice` and then `steps`. The view must be View{.result = source}.
  // An Index of integers and slices allocates nothing, up to rank 4.
  absl::Status Build(const SliceOperation& slice, const Steps& steps,
                     const PerAxis<int64_t>& strides, ReserveBytes reserve = ReserveFreely);

  // Applies one more step. After an error, the view is of no use.
  absl::Status Apply(const Step& step, ReserveBytes reserve = ReserveFreely);

  // Returns `types`, or nothing if the view has no cast.
  std::span<const DataType> casts() const {
    return {types.data(), types.size() > 1 ? types.size() : 0};
  }

  // Returns what stands in for the first casts, as a Transfer has it.
  std::span<const Decoding* const> decodings() const {
    return {&applied_decoding, applied_decoding != nullptr ? 1U : 0U};
  }

  TensorSpec result;
  int64_t origin = 0;
  int fill = 0;                        // As in a segment, for all elements.
  absl::InlinedVector<Loop, 4> loops;  // Outermost first.

  // The NumberTypeOf the source, and then that of each cast.
  absl::InlinedVector<DataType, 16> types;
  std::shared_ptr<const Decoding> decoding;    // What a DecodeStep does. Set it before Build.
  const Decoding* applied_decoding = nullptr;  // Points to that, once the step has come.
  std::vector<Element> fills;                  // Fill n is at n - 1, in the result's type.

  std::vector<std::shared_ptr<const IndexList>> tables;  // The segments' lists point into these.
  int64_t table_entries = 0;

  // If the chain has a summary, all the members above are a view of that summary's results.
  std::shared_ptr<const Summary> summary;
};

}  // namespace tensorslice
