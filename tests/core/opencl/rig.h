// A caller's own side of OpenCL, for the tests and the benchmark. Failures are exceptions.
#pragma once

#include <CL/cl.h>

#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

#include "core/plan/slice_model.h"
#include "tensorslice/backend.h"
#include "tensorslice/opencl/device_plan.h"

namespace tensorslice::test {

template <typename Handle>
using Shared = std::shared_ptr<std::remove_pointer_t<Handle>>;

void Require(cl_int code);

// The device whose number TENSORSLICE_TEST_DEVICE gives, or else the first.
cl_device_id TestDevice();

// A context on the test device, with one queue.
class Session {
 public:
  Session();

  cl_context context() const { return context_.get(); }
  cl_command_queue queue() const { return queue_.get(); }

  // Null if `size` is zero.
  Shared<cl_mem> Allocate(size_t size, cl_mem_flags flags = 0, const void* host = nullptr) const;
  Shared<cl_mem> Upload(std::span<const std::byte> bytes) const;
  Bytes Download(cl_mem buffer, size_t size) const;

 private:
  Shared<cl_context> context_;
  Shared<cl_command_queue> queue_;
};

// The library, set up in both of its ways.
struct Rig {
  // The test device as it is.
  static const Rig& Native();

  // The test device as a GPU that lacks all that is optional, with buffers of 4 KiB.
  static const Rig& PlainGpu();

  // Runs `plan` between device buffers of just the right size.
  Bytes Run(const opencl::DevicePlan& plan, std::span<const std::byte> source) const;

  Session session;
  opencl::Kernels kernels;
  std::unique_ptr<Backend> backend;
};

}  // namespace tensorslice::test
