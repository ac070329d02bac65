#include "tensorslice/opencl/device.h"

#include <CL/cl_ext.h>

#include "absl/strings/str_format.h"
#include "api.h"

namespace tensorslice::opencl {

absl::StatusOr<std::vector<cl_device_id>> ListDevices() {
  std::vector<cl_device_id> devices;
  cl_uint count = 0;
  const cl_int code = clGetPlatformIDs(0, nullptr, &count);
  if (code != CL_PLATFORM_NOT_FOUND_KHR) TS_RETURN_IF_ERROR(Check(code, "list its drivers"));
  if (count == 0) return devices;
  std::vector<cl_platform_id> platforms(count);
  TS_RETURN_IF_ERROR(Check(clGetPlatformIDs(count, platforms.data(), nullptr), "list its drivers"));

  std::vector<cl_device_id> cpus;
  // A driver whose hardware is absent or broken must not hide the others.
  for (cl_platform_id platform : platforms) {
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
    std::vector<cl_device_id> found(count);
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, found.data(), nullptr) == CL_SUCCESS) {
      for (cl_device_id device : found) (IsCpu(device) ? cpus : devices).push_back(device);
    }
  }
  devices.insert(devices.end(), cpus.begin(), cpus.end());
  return devices;
}

std::string Describe(cl_device_id device) {
  auto* const platform = Query<cl_platform_id>(clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
  const auto type = Query<cl_device_type>(clGetDeviceInfo, device, CL_DEVICE_TYPE);
  const char* const other_kind = (type & CL_DEVICE_TYPE_GPU) != 0 ? "GPU" : "accelerator";
  return absl::StrFormat("%s; %s; %s %s",
                         Query<std::string>(clGetDeviceInfo, device, CL_DEVICE_NAME),
                         IsCpu(device) ? "CPU" : other_kind,
                         Query<std::string>(clGetPlatformInfo, platform, CL_PLATFORM_NAME),
                         Query<std::string>(clGetDeviceInfo, device, CL_DRIVER_VERSION));
}

}  // namespace tensorslice::opencl
