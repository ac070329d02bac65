#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorslice/decoding.h"
#include "tensorslice/strided_copy.h"
#include "tensorslice/view.h"

namespace tensorslice {

// A copy into a box of the output, with casts on the way. Every part of a view is one.
struct Transfer {
  StridedCopy copy;

  // Element (i, j, ...) is written `i * out_strides[0] + ...` bytes after the first. Later elements
  // lie further on.
  PerAxis<int64_t> out_strides;

  // Empty, or the type that is read and then the type of each cast. Borrowed.
  std::span<const DataType> types;

  // For each of the first casts, a decoding that stands in for it, or null. Borrowed.
  std::span<const Decoding* const> decodings;

  // If set, every element is this one, and the source is not read. Borrowed.
  const std::byte* constant = nullptr;

  // Returns the transfer that does `copy`, casts through `types`, and leaves no gaps.
  static Transfer Of(const StridedCopy& copy, std::span<const DataType> types = {},
                     std::span<const Decoding* const> decodings = {});

  // Returns what is written for one element, as the source has it.
  Element Convert(std::span<const std::byte> stored) const;

  // Returns the transfer that writes `element`, which it borrows, wherever this one writes.
  Transfer FilledWith(const Element& element) const;

  // Like StridedCopy::AppendAxis. Axes merge only if they continue each other in the output too.
  void AppendAxis(const CopyAxis& axis, int64_t out_stride);

  const Decoding* DecodingAt(size_t cast) const {
    return cast < decodings.size() ? decodings[cast] : nullptr;
  }

  int OutElementBytes() const {
    return types.empty() ? copy.element_bytes : ByteWidth(types.back());
  }

  // Returns the bytes from the start of the first element to the end of the last.
  int64_t OutBytes() const;

  // Returns how many of the innermost axes leave no gap in the output.
  size_t DenseAxisCount() const;
};

}  // namespace tensorslice
