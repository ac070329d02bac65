// A chunk that was never written has an empty range.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "dataset.h"
#include "format/chunking.h"

namespace tensorslice::hdf5 {

// `corners` has the coordinates of each chunk's first element.
std::vector<format::ChunkPlace> LocateChunks(hid_t file, hobj_ref_t dataset_address,
                                             std::span<const int64_t> corners);

// Returns the places of all chunks in row-major order, or none if they are many or one is damaged.
std::vector<format::ChunkPlace> LocateAllIfFew(hid_t file, const Object& dataset);

}  // namespace tensorslice::hdf5
