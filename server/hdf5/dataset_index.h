#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "format/chunking.h"
#include "format/header_source.h"
#include "worker_pool.h"

namespace tensorslice::hdf5 {

// Returns the index of the dataset at `address` in `file`. `all_places` has the ChunkPlaces of all
// chunks in row-major order, or is empty, and the index then asks `workers`, which must outlive it.
absl::StatusOr<std::shared_ptr<const format::ChunkIndex>> MakeDatasetIndex(
    WorkerPool& workers, const format::HeaderSource& file, uint64_t address, const Shape& shape,
    const Shape& chunk_shape, std::string_view all_places);

}  // namespace tensorslice::hdf5
