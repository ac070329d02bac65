#include "program.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <string>

#include "tensorslice/error.h"
#include "tensorslice/opencl/device.h"
#include "tensorslice/transfer.h"
#include "view_launch.h"

namespace tensorslice::opencl {
namespace {

constexpr const char* kSource =
#include "kernels.cl.inc"
#include "views.cl.inc"
    ;

constexpr std::array kKernelNames = {"Gather",       "MoveElements", "Transpose",
                                     "FillIntegers", "FillFloats",   "FillDoubles"};

constexpr size_t kGpuGroupSize = 256;

// This many work-groups fill any device. With more, PoCL would compile each kernel a second time.
constexpr int64_t kMaxGroups = 65000;

size_t GroupSizeFor(cl_device_id device) {
  if (IsCpu(device)) return 1;
  const auto most = Query<size_t>(clGetDeviceInfo, device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  return std::min(kGpuGroupSize, most);
}

bool HasSubnormals(cl_device_id device, cl_device_info precision) {
  return (Query<cl_device_fp_config>(clGetDeviceInfo, device, precision) & CL_FP_DENORM) != 0;
}

// Returns whether `value` could have a bit below the smallest normal float. If neither a range's
// start nor its delta has, then nothing that is computed from them is subnormal.
bool IsNearlySubnormal(double value) { return value != 0 && std::abs(value) < 0x1p-74; }

}  // namespace

absl::StatusOr<std::unique_ptr<const Program>> Program::Build(cl_context context,
                                                              cl_device_id device) {
  if (context == nullptr || device == nullptr) {
    return absl::InvalidArgumentError("the OpenCL context or device is null");
  }
  // The full profile promises 64-bit integers, infinities and rounding to nearest.
  if (Query<std::string>(clGetDeviceInfo, device, CL_DEVICE_PROFILE) != "FULL_PROFILE" ||
      Query<cl_bool>(clGetDeviceInfo, device, CL_DEVICE_ENDIAN_LITTLE) == CL_FALSE) {
    return Error(ErrorReason::kDeviceError,
                 "the device (%s) must be little-endian and have OpenCL's full profile",
                 Describe(device));
  }
  TS_RETURN_IF_ERROR(Check(clRetainContext(context), "use the context"));
  std::unique_ptr<Program> program(new Program(context, device));
  TS_RETURN_IF_ERROR(program->Compile());
  TS_RETURN_IF_ERROR(program->RunEachKernel());
  return program;
}

// Doubles always have subnormals, so that flag tells whether there are doubles.
Program::Program(cl_context context, cl_device_id device)
    : context_(context),
      device_(device),
      group_size_(GroupSizeFor(device)),
      has_doubles_(HasSubnormals(device, CL_DEVICE_DOUBLE_FP_CONFIG)),
      has_subnormal_floats_(HasSubnormals(device, CL_DEVICE_SINGLE_FP_CONFIG)) {}

absl::Status Program::Compile() {
  const char* source = kSource;
  TS_ASSIGN_OR_RETURN(const auto program, Create("load the kernels", clCreateProgramWithSource,
                                                 context(), 1, &source, nullptr));
  const std::string options = absl::StrFormat(
      "-cl-std=CL1.2 -DGROUP_SIZE=%d -DFILL_TILE_ELEMENTS=%d -DFLOAT16=%d -DBFLOAT16=%d "
      "-DFLOAT32=%d -DHAS_DOUBLES=%d -DTILE_SIDE=%d -DKIND_BOOL=%d -DKIND_SIGNED=%d "
      "-DKIND_UNSIGNED=%d -DKIND_FLOAT=%d -DKIND_COMPLEX=%d",
      group_size_, kFillTileElements, static_cast<int>(DataType::kFloat16),
      static_cast<int>(DataType::kBfloat16), static_cast<int>(DataType::kFloat32), has_doubles_,
      kTileSide, static_cast<int>(TypeKind::kBool), static_cast<int>(TypeKind::kSigned),
      static_cast<int>(TypeKind::kUnsigned), static_cast<int>(TypeKind::kFloat),
      static_cast<int>(TypeKind::kComplex));
  const absl::Status built =
      Check(clBuildProgram(program.get(), 1, &device_, options.c_str(), nullptr, nullptr),
            "compile the kernels");
  if (!built.ok()) {
    const auto log =
        Query<std::string>(clGetProgramBuildInfo, program.get(), device_, CL_PROGRAM_BUILD_LOG);
    return Error(ErrorReason::kDeviceError, "%s%s%s", built.message(), log.empty() ? "" : ": ",
                 log);
  }
  const MutexLock lock(mutex_);
  for (size_t i = 0; i < kernels_.size(); ++i) {
    if (static_cast<KernelId>(i) == KernelId::kFillDoubles && !has_doubles_) continue;
    TS_ASSIGN_OR_RETURN(kernels_[i],
                        Create("make a kernel", clCreateKernel, program.get(), kKernelNames[i]));
  }
  return absl::OkStatus();
}

absl::Status Program::RunEachKernel() const {
  constexpr std::array<std::byte, 64> kElement{};
  TS_ASSIGN_OR_RETURN(const auto queue, MakeQueue(context(), device_));
  TS_ASSIGN_OR_RETURN(const auto source, Upload(context(), kElement));
  TS_ASSIGN_OR_RETURN(const auto out, Create("make a buffer", clCreateBuffer, context(),
                                             CL_MEM_WRITE_ONLY, kElement.size(), nullptr));

  constexpr std::array kCast = {DataType::kUint8, DataType::kInt8};
  for (const Transfer& transfer :
       {Transfer{}, Transfer{.types = kCast}, Transfer{{.axes = {{8, 1}, {8, 8}}}}}) {
    TS_ASSIGN_OR_RETURN(const Launch launch, LaunchFor(context(), transfer.copy, transfer.types));
    TS_RETURN_IF_ERROR(Enqueue(queue.get(), launch, source.get(), out.get()));
  }
  for (const Progression& progression :
       {Progression{DataType::kInt64, 1, IntegerTerms{}},
        Progression{DataType::kFloat32, 1, FloatTerms{.arithmetic = DataType::kFloat32}},
        Progression{DataType::kFloat64, 1, FloatTerms{}}}) {
    if (!CanFill(progression)) continue;
    TS_RETURN_IF_ERROR(Enqueue(queue.get(), LaunchFor(progression, {0, 1}), nullptr, out.get()));
  }
  return Check(clFinish(queue.get()), "run the kernels");
}

bool Program::CanFill(const Progression& progression) const {
  const auto* terms = std::get_if<FloatTerms>(&progression.terms);
  if (terms == nullptr) return true;
  if (terms->arithmetic == DataType::kFloat64 && !has_doubles_) return false;
  return has_subnormal_floats_ || progression.type == DataType::kFloat64 ||
         !(IsNearlySubnormal(terms->start) || IsNearlySubnormal(terms->delta) ||
           (terms->first_two && IsNearlySubnormal((*terms->first_two)[1])));
}

absl::Status Program::Enqueue(cl_command_queue queue, const Launch& launch, cl_mem source,
                              cl_mem out, const Events& events) const {
  const MutexLock lock(mutex_);
  cl_kernel kernel = kernels_[static_cast<size_t>(launch.kernel)].get();
  assert(kernel != nullptr);
  cl_uint position = 0;
  cl_int code = CL_SUCCESS;
  const auto add = [&]<typename T>(const T& argument) {
    // NOLINTNEXTLINE(bugprone-*): T may be a handle.
    if (code == CL_SUCCESS) code = clSetKernelArg(kernel, position++, sizeof(T), &argument);
  };

  add(out);
  if (launch.kernel < KernelId::kFillIntegers) add(source);
  for (const Owned<cl_mem>& table : launch.tables) add(table.get());
  for (const uint64_t number : launch.numbers) add(number);
  TS_RETURN_IF_ERROR(Check(code, "give a kernel its arguments"));

  const size_t work_items = std::min(launch.tile_count, kMaxGroups) * group_size_;
  return Check(clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &work_items, &group_size_,
                                      events.count(), events.list(), events.done),
               "start a kernel");
}

}  // namespace tensorslice::opencl
