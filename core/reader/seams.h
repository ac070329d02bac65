// A *seam* is a place in a result where a read may end with no waste: what comes after it needs
// other bytes of the source than what comes before. These functions return seams as numbers of
// elements, in order and at least `spacing` apart.
#pragma once

#include <cstdint>
#include <vector>

#include "reader/grid.h"
#include "tensorslice/strided_copy.h"
#include "tensorslice/view.h"

namespace tensorslice {

// `view` reads the elements of `grid` by their numbers.
std::vector<int64_t> SeamsBetweenCells(const Grid& grid, const View& view, int64_t spacing);

// Returns the ends of whole rows, of the highest rank that fits `spacing`.
std::vector<int64_t> SeamsBetweenRows(const StridedCopy& outline, int64_t spacing);

}  // namespace tensorslice
