#pragma once

#include <vector>

#include "format/virtual_layout.h"
#include "library.h"

namespace tensorslice::hdf5 {

// Returns the mappings that the creation properties of a virtual dataset hold. Opens no source.
std::vector<format::VirtualLayout::Mapping> ReadMappings(hid_t properties);

}  // namespace tensorslice::hdf5
