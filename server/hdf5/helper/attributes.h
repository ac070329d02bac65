#pragma once

#include <vector>

#include "format/attribute_set.h"
#include "library.h"

namespace tensorslice::hdf5 {

// Leaves out those that are neither numbers nor text.
format::AttributeSet ReadAttributes(hid_t object);

// Returns the address of the last dimension scale of each axis, or 0. It is empty if none has one.
std::vector<hobj_ref_t> ReadScales(hid_t dataset, size_t rank);

}  // namespace tensorslice::hdf5
