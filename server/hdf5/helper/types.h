#pragma once

#include "format/chunking.h"
#include "library.h"

namespace tensorslice::hdf5 {

// Throws unless elements of `type` are, bit for bit, those of a DataType.
format::StoredType StoredTypeOf(hid_t type);

// Returns bytes that equal types share, or nothing for a type that netCDF has.
std::string EncodeIfUnknownToNetcdf(hid_t type);

}  // namespace tensorslice::hdf5
