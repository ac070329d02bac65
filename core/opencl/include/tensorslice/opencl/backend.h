#pragma once

#include <CL/cl.h>

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "tensorslice/backend.h"

namespace tensorslice::opencl {

struct BackendOptions {
  // Work is cut into pieces whose input and output each fit both this size and the device's largest
  // buffer. Each call that is under way holds two such buffers. At least 16.
  int64_t max_buffer_bytes = int64_t{4} << 20U;
};

// Returns a back end for host memory. The back end sends `device` the spans of the source that a
// call reads, runs a kernel, and waits for the result. Only the calling thread touches the source.
// A range that the device could not compute exactly runs on the CPU. A device error fails the call
// that met it, and later calls start afresh.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(cl_device_id device,
                                                     const BackendOptions& options = {});

}  // namespace tensorslice::opencl
