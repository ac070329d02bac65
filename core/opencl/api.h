// OpenCL's C interface, with owners for its objects and Status for its codes. The C++ bindings are
// not used: macros configure their inline functions, which would clash with a caller's own.
#pragma once

#include <CL/cl.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "absl/status/statusor.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::opencl {

struct Release {
  void operator()(cl_command_queue queue) const { clReleaseCommandQueue(queue); }
  void operator()(cl_context context) const { clReleaseContext(context); }
  void operator()(cl_event event) const { clReleaseEvent(event); }
  void operator()(cl_kernel kernel) const { clReleaseKernel(kernel); }
  void operator()(cl_mem buffer) const { clReleaseMemObject(buffer); }
  void operator()(cl_program program) const { clReleaseProgram(program); }
};

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

// Returns OK for CL_SUCCESS, and otherwise the kDeviceError "OpenCL could not `action`: CL_...".
absl::Status Check(cl_int code, std::string_view action);

// Calls one of the clCreate... functions, whose last parameter receives the error code, and returns
// the owner of the new object.
template <typename Function, typename... Args>
auto Create(std::string_view action, Function create, Args... args)
    -> absl::StatusOr<Owned<decltype(create(args..., nullptr))>> {
  cl_int code = CL_SUCCESS;
  Owned<decltype(create(args..., nullptr))> object(create(args..., &code));
  TS_RETURN_IF_ERROR(Check(code, action));
  return object;
}

// Calls one of the clGet...Info functions and returns the property, or zero or an empty string if
// the call fails.
template <typename T, typename Function, typename... Args>
T Query(Function get, Args... args) {
  T value{};
  if constexpr (std::is_same_v<T, std::string>) {
    size_t size = 0;
    if (get(args..., 0, nullptr, &size) != CL_SUCCESS) return value;
    value.resize(size);
    get(args..., size, value.data(), nullptr);
    value.erase(value.find_last_not_of(std::string_view("\0\n ", 3)) + 1);
  } else {
    get(args..., sizeof(T), &value, nullptr);  // NOLINT(bugprone-*): T may be a handle.
  }
  return value;
}

// Returns whether `device` is a CPU and nothing else. Some simulators claim to be of every kind.
bool IsCpu(cl_device_id device);

absl::StatusOr<Owned<cl_command_queue>> MakeQueue(cl_context context, cl_device_id device);

// Returns a buffer that holds a copy of `bytes`, and that kernels may only read.
absl::StatusOr<Owned<cl_mem>> Upload(cl_context context, std::span<const std::byte> bytes);

// The events that a command waits for, and where to store its own event if `done` is not null.
struct Events {
  std::span<const cl_event> wait_for;
  cl_event* done = nullptr;

  cl_uint count() const { return wait_for.size(); }
  const cl_event* list() const { return wait_for.empty() ? nullptr : wait_for.data(); }
};

}  // namespace tensorslice::opencl
