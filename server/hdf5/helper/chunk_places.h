#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "hdf5/chunk_place.h"
#include "library.h"

namespace tensorslice::hdf5 {

// `question` is the body of a kLocate.
std::vector<ChunkPlace> LocateChunks(hid_t file, std::span<const int64_t> question);

}  // namespace tensorslice::hdf5
