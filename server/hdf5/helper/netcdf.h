// The conventions of netCDF-4, by which any HDF5 file has the named dimensions that netCDF-C sees.
#pragma once

#include <deque>
#include <string_view>

#include "dataset.h"

namespace tensorslice::hdf5 {

// A variable has this prefix if it has the name of a dimension, and is not its coordinate.
inline constexpr std::string_view kNonCoordinatePrefix = "_nc4_non_coord_";

bool IsScale(const Object& object);

// Whether the object is a scale that stands for a dimension, and for no variable.
bool IsBareDimension(const Object& object);

// Whether the dataset's scales count, which they do only if its first axis has one.
bool HasScales(const Object& dataset);

// Returns a new dimension for a scale, which has at least one axis.
std::shared_ptr<Dimension> DimensionOfScale(const Object& scale);

// Whether the object proves that netCDF has written its file.
bool ShowsNetcdf(const Object& object);

// Removes the attributes that only serve the conventions. In netCDF, a variable also gets its own
// name, and the lengths of its dimensions, which must have been assigned.
void ApplyConventions(Object& object, bool is_netcdf);

// Assigns dimensions to all objects of a file, applies the conventions to each, and removes those
// that only stand for a dimension.
void ApplyConventions(std::deque<Object>& objects);

}  // namespace tensorslice::hdf5
