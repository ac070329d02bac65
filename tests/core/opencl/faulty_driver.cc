// Preloaded into the server by tests/e2e/test_device.py. It hides the device's doubles, and obeys
// files in the directory FAULTY_DRIVER_ORDERS: results fail while `fail` is there, and are held up
// while `stall` is. It makes `stalled` when it holds one up.
#include <CL/cl.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>

namespace {

std::string PathOf(const char* order) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets variables.
  return std::string(std::getenv("FAULTY_DRIVER_ORDERS")) + "/" + order;
}

bool IsOrdered(const char* order) { return access(PathOf(order).c_str(), F_OK) == 0; }

template <typename Function>
Function* Real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void* value,
                       size_t* full_size) {
  const cl_int code =
      Real<decltype(clGetDeviceInfo)>("clGetDeviceInfo")(device, name, size, value, full_size);
  if (name == CL_DEVICE_DOUBLE_FP_CONFIG && value != nullptr) std::memset(value, 0, size);
  return code;
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                           size_t size, void* to, cl_uint count, const cl_event* events,
                           cl_event* done) {
  if (IsOrdered("fail")) return CL_OUT_OF_RESOURCES;
  if (IsOrdered("stall")) close(creat(PathOf("stalled").c_str(), S_IRUSR | S_IWUSR));
  while (IsOrdered("stall")) usleep(10'000);
  return Real<decltype(clEnqueueReadBuffer)>("clEnqueueReadBuffer")(queue, buffer, blocking, offset,
                                                                    size, to, count, events, done);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
