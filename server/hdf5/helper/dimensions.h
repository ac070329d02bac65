// The dimensions that netCDF-C sees in an HDF5 file.
#pragma once

#include <deque>

#include "dataset.h"

namespace tensorslice::hdf5 {

bool IsScale(const Object& object);

// Whether the object is a scale that stands for a dimension, and for no variable.
bool IsBareDimension(const Object& object);

// Whether the dataset's scales count, which they do only if its first axis has one.
bool HasScales(const Object& dataset);

// Returns a new dimension for a scale, which has at least one axis.
std::shared_ptr<Dimension> DimensionOfScale(const Object& scale);

// Gives each variable a dimension for each axis: that of its scale, or else one of its group with
// the same length, or else a new "phony_dim_N". `objects` has each group before its members, and
// those in the order of their links.
void AssignDimensions(std::deque<Object>& objects);

}  // namespace tensorslice::hdf5
