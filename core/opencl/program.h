#pragma once

#include <array>
#include <memory>

#include "api.h"
#include "launch.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::opencl {

// The kernels of kernels.cl, compiled for one device. Thread-safe.
class Program {
 public:
  // Compiles the kernels and runs each once, because some drivers finish compiling only then. The
  // program keeps `context` alive.
  static absl::StatusOr<std::unique_ptr<const Program>> Build(cl_context context,
                                                              cl_device_id device);

  cl_context context() const { return context_.get(); }
  cl_device_id device() const { return device_; }

  // Returns whether the device would compute `progression` to the same bits as the CPU.
  bool CanFill(const Progression& progression) const;

  // Enqueues `launch` and does not wait for it. `source` is ignored for a range, which must be one
  // that CanFill accepts.
  absl::Status Enqueue(cl_command_queue queue, const Launch& launch, cl_mem source, cl_mem out,
                       const Events& events = {}) const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  Program(cl_context context, cl_device_id device);

  absl::Status Compile() ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status RunEachKernel() const;

  Owned<cl_context> context_;
  cl_device_id device_;
  size_t group_size_;
  bool has_doubles_;
  bool has_subnormal_floats_;

  // A kernel object stores its arguments, so one caller must have it to itself from setting them
  // until it is enqueued. The array is indexed by KernelId.
  mutable Mutex mutex_;
  std::array<Owned<cl_kernel>, 6> kernels_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice::opencl
