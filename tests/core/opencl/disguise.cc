#include "disguise.h"

#include <dlfcn.h>

#include <atomic>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

namespace tensorslice::test {
namespace {

thread_local Disguise* worn = nullptr;

bool RequestFails() {
  if (worn == nullptr || worn->failing_request == 0) return false;
  return --worn->failing_request == 0;
}

bool IsLost(cl_command_queue queue) {
  static std::atomic<cl_context> lost = nullptr;
  cl_context context = nullptr;
  clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), static_cast<void*>(&context),
                        nullptr);
  if (worn != nullptr && std::exchange(worn->loses_context, false)) {
    clRetainContext(context);  // No later context may get its address.
    lost = context;
  }
  return context == lost;
}

template <typename T>
void Overwrite(void* value, T replacement) {
  std::memcpy(value, &replacement, sizeof(replacement));
}

void AlterProperty(const Disguise& disguise, cl_device_info name, void* value) {
  if (disguise.plain_gpu) {
    if (name == CL_DEVICE_TYPE) Overwrite<cl_device_type>(value, CL_DEVICE_TYPE_GPU);
    if (name == CL_DEVICE_DOUBLE_FP_CONFIG) Overwrite<cl_device_fp_config>(value, 0);
    if (name == CL_DEVICE_SINGLE_FP_CONFIG) {
      Overwrite<cl_device_fp_config>(value, CL_FP_ROUND_TO_NEAREST | CL_FP_INF_NAN);
    }
  }
  if (disguise.embedded && name == CL_DEVICE_PROFILE) Overwrite(value, 'E');
  if (disguise.max_buffer_bytes > 0 && name == CL_DEVICE_MAX_MEM_ALLOC_SIZE) {
    Overwrite<cl_ulong>(value, disguise.max_buffer_bytes);
  }
}

}  // namespace

Disguise::Disguise() { worn = this; }

Disguise::~Disguise() { worn = nullptr; }

#define TS_REAL(name) \
  static const auto real = reinterpret_cast<decltype(&::name)>(dlsym(RTLD_NEXT, #name))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void* value,
                       size_t* full_size) {
  TS_REAL(clGetDeviceInfo);
  const cl_int code = real(device, name, size, value, full_size);
  if (worn != nullptr && value != nullptr) AlterProperty(*worn, name, value);
  return code;
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices,
                      const char* options, void (*notify)(cl_program, void*), void* data) {
  TS_REAL(clBuildProgram);
  std::string altered = options;
  if (worn != nullptr && worn->plain_gpu) altered += " -cl-denorms-are-zero";
  if (worn != nullptr && worn->broken_compiler) altered += " -Dget_group_id=no_such_function";
  return real(program, count, devices, altered.c_str(), notify, data);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host,
                      cl_int* code) {
  TS_REAL(clCreateBuffer);
  const bool too_large =
      worn != nullptr && worn->max_buffer_bytes > 0 && size > worn->max_buffer_bytes;
  if (!too_large && !RequestFails()) return real(context, flags, size, host, code);
  *code = too_large ? CL_INVALID_BUFFER_SIZE : CL_OUT_OF_RESOURCES;
  return nullptr;
}

void* clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                         cl_map_flags flags, size_t offset, size_t size, cl_uint count,
                         const cl_event* events, cl_event* done, cl_int* code) {
  TS_REAL(clEnqueueMapBuffer);
  if (!RequestFails()) {
    return real(queue, buffer, blocking, flags, offset, size, count, events, done, code);
  }
  *code = CL_OUT_OF_RESOURCES;
  return nullptr;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                              const size_t* offset, const size_t* global, const size_t* local,
                              cl_uint count, const cl_event* events, cl_event* done) {
  TS_REAL(clEnqueueNDRangeKernel);
  if (RequestFails()) return CL_OUT_OF_RESOURCES;
  return real(queue, kernel, rank, offset, global, local, count, events, done);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                           size_t size, void* to, cl_uint count, const cl_event* events,
                           cl_event* done) {
  TS_REAL(clEnqueueReadBuffer);
  if (RequestFails() || IsLost(queue)) return CL_OUT_OF_RESOURCES;
  return real(queue, buffer, blocking, offset, size, to, count, events, done);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#undef TS_REAL

}  // namespace tensorslice::test
