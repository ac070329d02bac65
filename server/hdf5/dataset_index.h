#pragma once

#include <cstdint>
#include <memory>

#include "format/chunking.h"
#include "hdf5/reader.h"

namespace tensorslice::hdf5 {

// Returns an index that asks `reader`, which must outlive it, for the dataset at `address`.
std::shared_ptr<const format::ChunkIndex> MakeDatasetIndex(Reader& reader, uint64_t address,
                                                           const Shape& shape,
                                                           const Shape& chunk_shape);

}  // namespace tensorslice::hdf5
