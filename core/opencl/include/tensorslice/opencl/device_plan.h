// Slices and ranges from one device buffer to another, on the caller's context and queues. Build
// once for a device, configure once for a plan, run many times:
//
//   absl::StatusOr<Kernels> kernels = Kernels::Build(context, device);
//   absl::StatusOr<DevicePlan> mirror = kernels->Configure(plan);
//   absl::Status status = mirror->Enqueue(queue, image, mirrored);
//
// Both classes are cheap to copy, may be used from any number of threads, and keep what they need
// alive, the context included.
#pragma once

#include <CL/cl.h>

#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "tensorslice/plan.h"

namespace tensorslice::opencl {

class Program;

// A plan in the form that a device runs.
class DevicePlan {
 public:
  const TensorSpec& result() const;

  // Returns false for a range that the device could not compute exactly. The CPU has then computed
  // it once, and each run copies it within the device.
  bool computed_on_device() const;

  // Enqueues one command that writes the result to the start of `out`, and does not wait for it.
  // `source` starts with the bytes of the planned layout, and is null for a range. Sub-buffers give
  // other offsets. `wait_for` and `done` are as in OpenCL's own calls: the caller releases `*done`.
  absl::Status Enqueue(cl_command_queue queue, cl_mem source, cl_mem out,
                       std::span<const cl_event> wait_for = {}, cl_event* done = nullptr) const;

 private:
  friend class Kernels;
  struct State;

  explicit DevicePlan(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

// The kernels, compiled for one device.
class Kernels {
 public:
  // Compiles the kernels, which may take seconds. Nothing is compiled afterwards.
  static absl::StatusOr<Kernels> Build(cl_context context, cl_device_id device);

  // Prepares `plan` to run on the device. The result does not refer to `plan`.
  absl::StatusOr<DevicePlan> Configure(const Plan& plan) const;

 private:
  explicit Kernels(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const Program> program_;
};

}  // namespace tensorslice::opencl
