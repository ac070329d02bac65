#pragma once

#include <CL/cl.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensorslice::opencl {

// Returns the devices of every installed driver, with the CPUs last. The list is empty if there is
// no driver.
absl::StatusOr<std::vector<cl_device_id>> ListDevices();

// Returns the device's name and kind and its driver, as text for people.
std::string Describe(cl_device_id device);

}  // namespace tensorslice::opencl
