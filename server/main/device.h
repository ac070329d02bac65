// The choice of what runs the kernels. Nothing else in the server names a back end.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tensorslice/backend.h"

namespace tensorslice::server {

// Whether `name` is "cpu", "opencl" or "opencl:N".
bool IsDeviceName(std::string_view name);

// Returns a line for each device that can be named.
std::string DescribeDevices();

// Returns once the device's kernels are compiled. Loads a driver only if `name` asks for one. Call
// it before there are other threads, and before any file is mapped.
absl::StatusOr<std::unique_ptr<Backend>> OpenDevice(std::string_view name);

}  // namespace tensorslice::server
