#include "tensorslice/batch.h"

#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"

namespace tensorslice {

Batch Batch::Of(BatchSource source, SliceOperation slice) {
  Batch batch;
  batch.sources.push_back(std::move(source));
  batch.operations.emplace_back().kind = std::move(slice);
  return batch;
}

absl::StatusOr<int64_t> Manifest::ByteCount() const {
  int64_t total = 0;
  for (const TensorSpec& result : results) {
    const auto sum = CheckedAdd(total, result.byte_count());
    if (!sum) {
      return Error(ErrorReason::kLimitExceeded, "the results together pass 2^63 - 1 bytes");
    }
    total = *sum;
  }
  return total;
}

}  // namespace tensorslice
