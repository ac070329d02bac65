// A file driver through which libhdf5 reads the server's file, and no other.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "library.h"
#include "protocol.h"
#include "storage/blob.h"

namespace tensorslice::hdf5 {

// Returns the worker's channel to the server.
Channel& Server();

// Call it once, before the functions below.
void RegisterDriver();

// Fits the library's cache of metadata into a worker's allowance of memory.
void SizeCaches(int64_t allowance_bytes);

// `opening` is the body of a kOpen. The file before must have been closed.
Id OpenServedFile(std::string_view opening);

// Has the server fetch what lies at the addresses, and the indexes of groups that are found there.
void Anticipate(std::vector<int64_t> addresses);

// Calls `read`, and returns the range of a dataset's bytes that it asks for, and does not get.
ByteRange RecordRawRead(absl::FunctionRef<void()> read);

}  // namespace tensorslice::hdf5
