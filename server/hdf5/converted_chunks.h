// Some elements do not lie in a file as they are served: text of variable length lies in a heap,
// and unusual numbers must be widened. Such a tensor gets chunks that a worker makes on demand, and
// is then read, and cached, like any other.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "format/stored_tensor.h"
#include "worker_pool.h"

namespace tensorslice::hdf5 {

struct ConvertedField {
  uint64_t address = 0;  // Of the dataset.
  int64_t number = 0;    // Among the fields of the dataset's type.
  int rank = 0;          // Of the dataset.
  Shape stored_chunk;    // Empty if the dataset has no chunks.
};

// Returns `tensor`, of which only the layout and the labels count, in such chunks. `workers` must
// outlive it.
absl::StatusOr<format::StoredTensor> InConvertedChunks(format::StoredTensor tensor,
                                                       const ConvertedField& field,
                                                       WorkerPool& workers);

}  // namespace tensorslice::hdf5
