#include "api.h"

#include "tensorslice/error.h"

namespace tensorslice::opencl {
namespace {

// Names the codes that a device, a driver or a caller's arguments can cause, and numbers the rest.
std::string NameOfCode(cl_int code) {
#define TS_NAME(name) \
  case name:          \
    return #name
  switch (code) {
    TS_NAME(CL_BUILD_PROGRAM_FAILURE);
    TS_NAME(CL_COMPILER_NOT_AVAILABLE);
    TS_NAME(CL_DEVICE_NOT_AVAILABLE);
    TS_NAME(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    TS_NAME(CL_INVALID_BUFFER_SIZE);
    TS_NAME(CL_INVALID_COMMAND_QUEUE);
    TS_NAME(CL_INVALID_CONTEXT);
    TS_NAME(CL_INVALID_DEVICE);
    TS_NAME(CL_INVALID_EVENT_WAIT_LIST);
    TS_NAME(CL_INVALID_MEM_OBJECT);
    TS_NAME(CL_INVALID_PROGRAM_EXECUTABLE);
    TS_NAME(CL_MAP_FAILURE);
    TS_NAME(CL_MEM_OBJECT_ALLOCATION_FAILURE);
    TS_NAME(CL_MISALIGNED_SUB_BUFFER_OFFSET);
    TS_NAME(CL_OUT_OF_HOST_MEMORY);
    TS_NAME(CL_OUT_OF_RESOURCES);
    default:
      return absl::StrFormat("error %d", code);
  }
#undef TS_NAME
}

}  // namespace

absl::Status Check(cl_int code, std::string_view action) {
  if (code == CL_SUCCESS) return absl::OkStatus();
  return Error(ErrorReason::kDeviceError, "OpenCL could not %s: %s", action, NameOfCode(code));
}

bool IsCpu(cl_device_id device) {
  const auto type = Query<cl_device_type>(clGetDeviceInfo, device, CL_DEVICE_TYPE);
  return (type & ~cl_device_type{CL_DEVICE_TYPE_DEFAULT}) == CL_DEVICE_TYPE_CPU;
}

absl::StatusOr<Owned<cl_command_queue>> MakeQueue(cl_context context, cl_device_id device) {
  return Create("make a queue", clCreateCommandQueue, context, device, 0);
}

absl::StatusOr<Owned<cl_mem>> Upload(cl_context context, std::span<const std::byte> bytes) {
  return Create("make a buffer", clCreateBuffer, context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                bytes.size(), const_cast<std::byte*>(bytes.data()));
}

}  // namespace tensorslice::opencl
