// The conventions of netCDF-4, by which any HDF5 file has named dimensions.
#pragma once

#include <deque>

#include "dataset.h"

namespace tensorslice::hdf5 {

// Adds "dimensions" to each dataset's storage, and removes the attributes and the objects that only
// serve the conventions. In netCDF, variables get their own names and their dimensions' lengths.
void ApplyConventions(std::deque<Object>& objects);

}  // namespace tensorslice::hdf5
