#pragma once

#include <cstdint>

#include "tensorslice/batch.h"

namespace tensorslice::cli {

// Estimates which parts of a result the server can give without decoding over 128 MiB, or one
// chunk if that is more.
class DecodingCost {
 public:
  // `result` is that of the valid slice `operation` on `source`, and is not empty.
  DecodingCost(const TensorInfo& source, const Operation& operation, const TensorSpec& result);

  // Along each axis of the result, about this many neighbours cost as much as one.
  const Shape& positions_in_a_chunk() const { return positions_in_a_chunk_; }

  // Returns how many such groups of neighbours are affordable, from 1 to `most`.
  int64_t AffordableChunks(int64_t most) const;

  // Whether every `step`th position along each axis is affordable.
  bool AffordsGrid(int64_t step) const;

 private:
  Shape shape_;
  Shape positions_in_a_chunk_;
  double affordable_chunks_ = 1e18;
};

}  // namespace tensorslice::cli
