#include "rig.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "absl/strings/numbers.h"
#include "disguise.h"
#include "support/status.h"
#include "tensorslice/opencl/backend.h"
#include "tensorslice/opencl/device.h"

namespace tensorslice::test {
namespace {

// Never destroyed, because a driver may have shut down by the time that statics are.
const Rig* MakeRig(const opencl::BackendOptions& options) {
  const Session session;
  return new Rig{session, Must(opencl::Kernels::Build(session.context(), TestDevice())),
                 Must(opencl::MakeBackend(TestDevice(), options))};
}

}  // namespace

void Require(cl_int code) {
  if (code != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(code));
}

cl_device_id TestDevice() {
  const char* chosen = std::getenv("TENSORSLICE_TEST_DEVICE");  // NOLINT(concurrency-mt-unsafe)
  const std::string text = chosen != nullptr ? chosen : "0";
  const std::vector<cl_device_id> devices = Must(opencl::ListDevices());
  size_t number = 0;
  if (!absl::SimpleAtoi(text, &number) || number >= devices.size()) {
    throw std::runtime_error(absl::StrFormat(
        "there is no OpenCL device %s; the installed drivers have %d", text, devices.size()));
  }
  return devices[number];
}

Session::Session() {
  cl_device_id device = TestDevice();
  cl_int code = CL_SUCCESS;
  cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &code);
  Require(code);
  context_.reset(context, clReleaseContext);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, &code);
  Require(code);
  queue_.reset(queue, clReleaseCommandQueue);
}

Shared<cl_mem> Session::Allocate(size_t size, cl_mem_flags flags, const void* host) const {
  if (size == 0) return nullptr;
  cl_int code = CL_SUCCESS;
  cl_mem buffer = clCreateBuffer(context(), flags, size, const_cast<void*>(host), &code);
  Require(code);
  return {buffer, clReleaseMemObject};
}

Shared<cl_mem> Session::Upload(std::span<const std::byte> bytes) const {
  return Allocate(bytes.size(), CL_MEM_COPY_HOST_PTR, bytes.data());
}

Bytes Session::Download(cl_mem buffer, size_t size) const {
  Bytes bytes(size);
  if (size == 0) return bytes;
  Require(
      clEnqueueReadBuffer(queue(), buffer, CL_TRUE, 0, size, bytes.data(), 0, nullptr, nullptr));
  return bytes;
}

const Rig& Rig::Native() {
  static const Rig* const kRig = MakeRig({});
  return *kRig;
}

const Rig& Rig::PlainGpu() {
  static const Rig* const kRig = [] {
    Disguise disguise;
    disguise.plain_gpu = true;
    return MakeRig({.max_buffer_bytes = 4096});
  }();
  return *kRig;
}

Bytes Rig::Run(const opencl::DevicePlan& plan, std::span<const std::byte> source) const {
  const Shared<cl_mem> in = session.Upload(source);
  const Shared<cl_mem> out = session.Upload(Bytes(plan.result().byte_count(), std::byte{0xA5}));
  const absl::Status status = plan.Enqueue(session.queue(), in.get(), out.get());
  if (!status.ok()) throw std::runtime_error(status.ToString());
  return session.Download(out.get(), plan.result().byte_count());
}

}  // namespace tensorslice::test
