#pragma once

#include <cstdint>
#include <vector>

#include "chunk_grid.h"
#include "tensorslice/view.h"

namespace tensorslice::server {

// Does the work of ChunkedSource::SeamsOf, for a view of the grid's addresses. Padding that repeats
// elements is not looked into, so it may need a chunk from across a seam.
std::vector<int64_t> FindSeams(const ChunkGrid& grid, const View& view, int64_t spacing);

}  // namespace tensorslice::server
