#include "tensorslice/opencl/device_plan.h"

#include <cstdint>
#include <optional>

#include "api.h"
#include "launch.h"
#include "program.h"
#include "tensorslice/cpu_backend.h"
#include "tensorslice/error.h"
#include "tensorslice/tensor.h"
#include "tiling.h"
#include "view_launch.h"

namespace tensorslice::opencl {
namespace {

// A range of bytes within a top-level buffer. Sub-buffers are stated in terms of their parent, so
// that overlaps show.
struct Extent {
  cl_mem buffer;
  size_t begin;
  size_t end;

  bool Overlaps(const Extent& other) const {
    return buffer == other.buffer && begin < other.end && other.begin < end;
  }
};

// Returns where the first `bytes` of a caller's buffer lie, or an error if a kernel could not use
// them. A driver would check none of this, and the kernel would go astray.
absl::StatusOr<Extent> Locate(const char* role, cl_mem buffer, cl_context context, size_t bytes,
                              cl_mem_flags forbidden) {
  const auto refuse = [&](const char* fault) {
    return absl::InvalidArgumentError(absl::StrFormat("the %s buffer %s", role, fault));
  };
  if (buffer == nullptr) return refuse("is null");
  if (Query<cl_context>(clGetMemObjectInfo, buffer, CL_MEM_CONTEXT) != context) {
    return refuse("belongs to another context than the kernels");
  }
  if ((Query<cl_mem_flags>(clGetMemObjectInfo, buffer, CL_MEM_FLAGS) & forbidden) != 0) {
    return refuse(forbidden == CL_MEM_READ_ONLY ? "is read-only" : "is write-only");
  }
  const auto* host = Query<const void*>(clGetMemObjectInfo, buffer, CL_MEM_HOST_PTR);
  if (reinterpret_cast<uintptr_t>(host) % kMaxUnitBytes != 0) {
    return refuse("uses host memory that is not aligned to 16 bytes");
  }
  if (const auto size = Query<size_t>(clGetMemObjectInfo, buffer, CL_MEM_SIZE); size < bytes) {
    return Error(ErrorReason::kSizeMismatch, "the %s buffer has %d bytes, but the plan needs %d",
                 role, size, bytes);
  }
  auto* const parent = Query<cl_mem>(clGetMemObjectInfo, buffer, CL_MEM_ASSOCIATED_MEMOBJECT);
  const auto offset = Query<size_t>(clGetMemObjectInfo, buffer, CL_MEM_OFFSET);
  return Extent{parent != nullptr ? parent : buffer, offset, offset + bytes};
}

}  // namespace

// An empty result has neither `launch` nor `precomputed`.
struct DevicePlan::State {
  std::shared_ptr<const Program> program;
  TensorSpec result;
  int64_t source_bytes;
  std::optional<Launch> launch;
  Owned<cl_mem> precomputed;
};

const TensorSpec& DevicePlan::result() const { return state_->result; }

bool DevicePlan::computed_on_device() const { return state_->precomputed == nullptr; }

absl::Status DevicePlan::Enqueue(cl_command_queue queue, cl_mem source, cl_mem out,
                                 std::span<const cl_event> wait_for, cl_event* done) const {
  const Program& program = *state_->program;
  if (Query<cl_context>(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT) != program.context() ||
      Query<cl_device_id>(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE) != program.device()) {
    return absl::InvalidArgumentError("the queue is not for the kernels' context and device");
  }
  const Events events{wait_for, done};
  const int64_t bytes = result().byte_count();
  if (bytes == 0) {
    return Check(clEnqueueMarkerWithWaitList(queue, events.count(), events.list(), done),
                 "enqueue a marker");
  }

  TS_ASSIGN_OR_RETURN(const Extent written,
                      Locate("output", out, program.context(), bytes, CL_MEM_READ_ONLY));
  if (state_->source_bytes > 0) {
    TS_ASSIGN_OR_RETURN(const Extent read, Locate("source", source, program.context(),
                                                  state_->source_bytes, CL_MEM_WRITE_ONLY));
    if (read.Overlaps(written)) return absl::InvalidArgumentError("the output overlaps the source");
  }
  if (state_->launch) return program.Enqueue(queue, *state_->launch, source, out, events);
  return Check(clEnqueueCopyBuffer(queue, state_->precomputed.get(), out, 0, 0, bytes,
                                   events.count(), events.list(), done),
               "copy a buffer");
}

absl::StatusOr<Kernels> Kernels::Build(cl_context context, cl_device_id device) {
  TS_ASSIGN_OR_RETURN(auto program, Program::Build(context, device));
  return Kernels(std::move(program));
}

absl::StatusOr<DevicePlan> Kernels::Configure(const Plan& plan) const {
  const auto state = std::make_shared<DevicePlan::State>(
      DevicePlan::State{program_, plan.result(), plan.source_bytes()});
  const int64_t bytes = plan.result().byte_count();
  if (plan.summary_input() != nullptr)
    return Error(ErrorReason::kUnsupportedType, "only the CPU makes summaries");
  if (bytes == 0) return DevicePlan(state);

  const auto most =
      Query<cl_ulong>(clGetDeviceInfo, program_->device(), CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  if (const View* view = plan.view()) {
    if (!view->decodings().empty())
      return Error(ErrorReason::kUnsupportedType, "only the CPU decodes");
    TS_ASSIGN_OR_RETURN(state->launch,
                        plan.is_outline_exact()
                            ? LaunchFor(program_->context(), plan.outline(), view->casts())
                            : LaunchFor(program_->context(), *view, plan.outline().swap_bytes));
  } else if (program_->CanFill(*plan.progression())) {
    state->launch = LaunchFor(*plan.progression(), {0, plan.result().element_count()});
  } else if (std::cmp_greater(bytes, most)) {
    return Error(ErrorReason::kLimitExceeded,
                 "the range takes %d bytes, but the device's largest buffer has %d", bytes, most);
  } else {
    TS_ASSIGN_OR_RETURN(Buffer values, Buffer::Allocate(bytes));
    TS_RETURN_IF_ERROR(plan.Run(CpuBackend(), {}, values.bytes()));
    TS_ASSIGN_OR_RETURN(state->precomputed, Upload(program_->context(), values.bytes()));
  }
  return DevicePlan(state);
}

}  // namespace tensorslice::opencl
