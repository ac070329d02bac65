#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "format/contents.h"

namespace tensorslice::format {

// Reads classic netCDF in its three versions. The error for any other file says that the file is no
// HDF5 either, so call this only for files that lack HDF5's signature.
absl::StatusOr<Contents> ReadClassicNetcdf(const HeaderSource& file);

// Returns the bytes of an element that was never written, where its variable names none.
std::string DefaultNetcdfFill(StoredType element);

}  // namespace tensorslice::format
