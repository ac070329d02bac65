// Prints a slice that a device computed between this program's own buffers.
#define CL_TARGET_OPENCL_VERSION 120
#include <tensorslice/opencl/device.h>
#include <tensorslice/opencl/device_plan.h>

#include <array>
#include <iostream>

int main() {
  using namespace tensorslice;
  std::array<int32_t, 6> values = {0, 1, 2, 3, 4, 5};
  std::array<int32_t, 4> slice{};
  cl_device_id device = opencl::ListDevices().value().at(0);
  cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, nullptr);
  cl_mem in = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof(values), values.data(), nullptr);
  cl_mem out = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(slice), nullptr, nullptr);

  const Layout layout{TensorSpec::Make(DataType::kInt32, {2, 3}).value()};
  const Plan plan = Plan::Make(ParseIndex("::-1, ::2").value(), layout).value();
  const opencl::Kernels kernels = opencl::Kernels::Build(context, device).value();
  std::cout << kernels.Configure(plan).value().Enqueue(queue, in, out);
  clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof(slice), slice.data(), 0, nullptr, nullptr);
  for (const int32_t value : slice) std::cout << ' ' << value;
}
