#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "format/contents.h"

namespace tensorslice::format {

// Reads classic netCDF in its three versions.
absl::StatusOr<Contents> ReadClassicNetcdf(const HeaderSource& file);
bool LooksLikeClassicNetcdf(std::string_view start);

// HDF5's signature is at a file's start, or after a user block of 512 bytes times a power of two.
bool LooksLikeHdf5(std::string_view start);

// Fails, with the remedy, on HDF4 and on MATLAB's older formats.
absl::Status CheckNoOlderKin(std::string_view start);

// Looks for that signature in all of a file that is no classic netCDF. The error says what it is.
absl::Status CheckHdf5(const HeaderSource& file);

// Returns the bytes of an element that was never written, where its variable names none.
std::string DefaultNetcdfFill(StoredType element);

}  // namespace tensorslice::format
