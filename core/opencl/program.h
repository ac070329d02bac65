#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "api.h"
#include "launch.h"

namespace tensorslice::opencl {

// kernels.cl, compiled for one device. Thread-safe.
class Program {
 public:
  // Also runs each kernel once, because some drivers finish compiling only then.
  static absl::StatusOr<std::unique_ptr<const Program>> Build(cl_context context,
                                                              cl_device_id device);

  cl_context context() const { return context_.get(); }
  cl_device_id device() const { return device_; }

  // Whether the device has what it takes to give the same bits as the CPU.
  bool CanFill(const Progression& progression) const;

  // A range has no `source`.
  absl::Status Enqueue(cl_command_queue queue, const Launch& launch, cl_mem source, cl_mem out,
                       const Events& events = {}) const;

 private:
  Program(cl_context context, cl_device_id device);

  absl::Status Compile();
  absl::Status RunEachKernel() const;

  Owned<cl_context> context_;
  cl_device_id device_;
  size_t group_size_;
  bool has_doubles_;
  bool has_subnormal_floats_;

  // A kernel holds its arguments from when they are set until it is enqueued.
  mutable std::mutex mutex_;
  std::array<Owned<cl_kernel>, 4> kernels_;  // By KernelId.
};

}  // namespace tensorslice::opencl
