#include "chunked_array.h"

namespace tensorslice::server {

absl::Status ChunkedArray::Blame(int64_t chunk, const Blob& file, const absl::Status& error) const {
  const std::string path = Quote(file.description().path);
  if (files != nullptr && grid.chunking().shardings.empty())
    return WithContext(error, "the chunk " + path);
  return WithContext(error,
                     absl::StrFormat("the chunk %s in %s%s", FormatShape(grid.PositionOf(chunk)),
                                     files != nullptr ? "the shard " : "", path));
}

}  // namespace tensorslice::server
