// The attributes by which MATLAB and hdf5storage say that a dataset is other than it seems.
#pragma once

#include "dataset.h"

namespace tensorslice::hdf5 {

// Makes a logical array boolean and an empty array empty, and throws for text and for objects.
// `object` must have been read as any dataset is.
void ApplyMatlabMarks(hid_t dataset, Object& object);

}  // namespace tensorslice::hdf5
