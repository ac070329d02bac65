#pragma once

#include <cstdint>

#include "tensorslice/strided_copy.h"

namespace tensorslice {

// Returns how far apart the positions of `axis` lie. For a list that is an average, but no less
// than its stride.
int64_t PitchOf(const CopyAxis& axis);

// The bytes of its source that a copy reads, as spans of one size. A footprint serves whoever has
// to fetch bytes before a kernel can see them: read-ahead, pread, a transfer to a device.
class Footprint {
 public:
  // `copy` must not be empty, and its lists must outlive this object. Neighbours that are at most
  // `max_gap_bytes` apart (for a list, on average) share a span, which then includes the gaps.
  Footprint(const StridedCopy& copy, int64_t max_gap_bytes);

  int64_t span_bytes() const { return span_bytes_; }
  int64_t span_count() const { return span_count_; }

  // Returns the offset in the source at which span `i` starts.
  int64_t SpanOffset(int64_t i) const;

  // Returns the copy that gives the same output from a buffer that holds the spans back to back.
  const StridedCopy& packed_copy() const { return packed_copy_; }

 private:
  int64_t first_offset_;
  int64_t span_bytes_;
  int64_t span_count_ = 1;
  PerAxis<CopyAxis> span_axes_;  // The axes that lead from span to span, fastest first.
  StridedCopy packed_copy_;
};

}  // namespace tensorslice
