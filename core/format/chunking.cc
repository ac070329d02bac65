#include "format/chunking.h"

#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {

absl::StatusOr<Chunking> Chunking::Of(const TensorSpec& chunk) {
  if (chunk.byte_count() > kMaxChunkBytes) {
    return Error(ErrorReason::kLimitExceeded, "its chunks of %s pass the limit of %s",
                 FormatShape(chunk.shape()), FormatBytes(kMaxChunkBytes));
  }
  Chunking chunking;
  chunking.shape = chunk.shape();
  chunking.byte_strides = Layout{chunk}.ByteStrides();
  chunking.bytes = chunking.widest_bytes = chunk.byte_count();
  return chunking;
}

}  // namespace tensorslice::format
