#pragma once

#include <cstdint>

namespace tensorslice::hdf5 {

struct ChunkPlace {
  int64_t offset = -1;  // It is negative if the chunk was never written.
  int64_t bytes = 0;
  uint64_t skipped_codecs = 0;  // Bit i is set if the writer left out codec i.
};

}  // namespace tensorslice::hdf5
