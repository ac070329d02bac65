#pragma once

#include <vector>

#include "format/attribute_set.h"
#include "library.h"

namespace tensorslice::hdf5 {

// Leaves out the attributes that are neither numbers nor text.
format::AttributeSet ReadAttributes(hid_t object);

// Returns only the attribute that has this name, if there is one.
format::AttributeSet ReadOneAttribute(hid_t object, const char* name);

// Returns the address of the last dimension scale of each axis, or 0. The result is empty if
// the dataset lists no scales.
std::vector<hobj_ref_t> ReadScales(hid_t dataset, size_t rank);

}  // namespace tensorslice::hdf5
