// A file driver through which libhdf5 reads the server's file, and no other.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "hdf5/chunk_place.h"
#include "library.h"

namespace tensorslice::hdf5 {

// Returns the properties of access through the driver.
Id RegisterDriver();

// Call it once in a process.
Id OpenServedFile(hid_t access, int64_t bytes);

// Calls `read`, and returns where that has asked for a dataset's bytes, which it does not get.
ChunkPlace RecordRawRead(absl::FunctionRef<void()> read);

}  // namespace tensorslice::hdf5
