#pragma once

#include <CL/cl.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensorslice::opencl {

// The devices of every installed driver, those that are CPUs last. Empty if there is no driver.
absl::StatusOr<std::vector<cl_device_id>> ListDevices();

// For people: the device's name and kind, and its driver.
std::string Describe(cl_device_id device);

}  // namespace tensorslice::opencl
