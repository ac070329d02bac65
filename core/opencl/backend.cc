#include "tensorslice/opencl/backend.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "absl/functional/function_ref.h"
#include "api.h"
#include "launch.h"
#include "program.h"
#include "tensorslice/cpu_backend.h"
#include "tensorslice/error.h"
#include "tensorslice/footprint.h"
#include "tensorslice/internal/boxes.h"
#include "tensorslice/internal/mutex.h"
#include "tensorslice/opencl/device.h"
#include "tiling.h"
#include "view_launch.h"

namespace tensorslice::opencl {
namespace {

// Sending a gap of this size costs about as much as starting another span.
constexpr int64_t kMaxGapBytes = 128;

// The queue and buffers that one call works with. Calls that overlap have one each, so that none
// waits for another.
struct Workspace {
  std::shared_ptr<const Program> program;
  Owned<cl_command_queue> queue;
  Owned<cl_mem> source;
  Owned<cl_mem> out;
};

// Copies `spans` of `source` back to back into the workspace's source buffer. The driver never sees
// `source`, because that may be a mapped file that shrinks, and only a fault in our own code can be
// survived.
absl::Status UploadSpans(const Workspace& workspace, const Footprint& spans,
                         std::span<const std::byte> source) {
  cl_int code = CL_SUCCESS;
  void* const mapped = clEnqueueMapBuffer(
      workspace.queue.get(), workspace.source.get(), CL_TRUE, CL_MAP_WRITE_INVALIDATE_REGION, 0,
      spans.span_count() * spans.span_bytes(), 0, nullptr, nullptr, &code);
  TS_RETURN_IF_ERROR(Check(code, "map a buffer"));
  for (int64_t i = 0; i < spans.span_count(); ++i) {
    std::memcpy(static_cast<std::byte*>(mapped) + i * spans.span_bytes(),
                &source[spans.SpanOffset(i)], spans.span_bytes());
  }
  return Check(clEnqueueUnmapMemObject(workspace.queue.get(), workspace.source.get(), mapped, 0,
                                       nullptr, nullptr),
               "unmap a buffer");
}

absl::StatusOr<std::shared_ptr<const Program>> BuildInNewContext(cl_device_id device) {
  TS_ASSIGN_OR_RETURN(const auto context, Create("open the device", clCreateContext, nullptr, 1,
                                                 &device, nullptr, nullptr));
  return Program::Build(context.get(), device);
}

class DeviceBackend final : public Backend {
 public:
  DeviceBackend(std::shared_ptr<const Program> program, int64_t buffer_bytes)
      : device_(program->device()), buffer_bytes_(buffer_bytes), program_(std::move(program)) {}

  std::string Describe() const override {
    return absl::StrFormat("opencl (%s)", opencl::Describe(device_));
  }

  bool Blocks() const override { return true; }

  int64_t fallback_count() const override { return fallback_count_; }

  absl::Status Summarize(const Plan& plan, const SummaryInput& input, ElementRange range,
                         std::span<std::byte> out) const override {
    return CpuBackend().Summarize(plan, input, range, out);
  }

  // The device copies and casts. The host decodes, writes padding, and puts pieces between its
  // gaps.
  absl::Status Apply(const Transfer& transfer, std::span<const std::byte> source,
                     std::span<std::byte> out) const override {
    if (!transfer.decodings.empty()) ++fallback_count_;
    if (transfer.constant != nullptr || !transfer.decodings.empty())
      return CpuBackend().Apply(transfer, source, out);
    return WithWorkspace([&](const Workspace& workspace) {
      return TransferByCasts(transfer, out,
                             [&](const StridedCopy& box, std::span<std::byte> box_out) {
                               return CopyInPieces(workspace, box, transfer.types, source, box_out);
                             });
    });
  }

  absl::Status Fill(const Progression& progression, ElementRange range,
                    std::span<std::byte> out) const override {
    if (range.size() == 0) return absl::OkStatus();
    return WithWorkspace([&](const Workspace& workspace) {
      if (!workspace.program->CanFill(progression)) {
        ++fallback_count_;
        return CpuBackend().Fill(progression, range, out);
      }
      const int width = ByteWidth(progression.type);
      for (ElementRange piece{range.begin, range.begin}; piece.end < range.end;) {
        piece = {piece.end, piece.end + std::min(range.end - piece.end, buffer_bytes_ / width)};
        TS_RETURN_IF_ERROR(
            Run(workspace, LaunchFor(progression, piece),
                out.subspan((piece.begin - range.begin) * width, piece.size() * width)));
      }
      return absl::OkStatus();
    });
  }

 private:
  // Runs `work` with a workspace of its own. After an error a driver may refuse all further work in
  // that context, so the context is dropped with all its workspaces, and the next call makes
  // another.
  absl::Status WithWorkspace(absl::FunctionRef<absl::Status(const Workspace&)> work) const
      ABSL_LOCKS_EXCLUDED(mutex_) {
    TS_ASSIGN_OR_RETURN(Workspace workspace, TakeWorkspace());
    absl::Status status = workspace.queue ? absl::OkStatus() : CreateQueueAndBuffers(workspace);
    if (status.ok()) status = work(workspace);
    // Nothing may write to the caller's memory after this call.
    if (!status.ok() && workspace.queue) clFinish(workspace.queue.get());
    const MutexLock lock(mutex_);
    if (workspace.program != program_) return status;
    if (status.ok()) {
      idle_workspaces_.push_back(std::move(workspace));
    } else {
      idle_workspaces_.clear();
      program_ = nullptr;
    }
    return status;
  }

  // Returns an idle workspace, or else a new one that has a program but no queue or buffers yet.
  absl::StatusOr<Workspace> TakeWorkspace() const ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    if (program_ == nullptr) {
      TS_ASSIGN_OR_RETURN(program_, BuildInNewContext(device_));
    }
    if (idle_workspaces_.empty()) return Workspace{program_};
    Workspace workspace = std::move(idle_workspaces_.back());
    idle_workspaces_.pop_back();
    return workspace;
  }

  absl::Status CreateQueueAndBuffers(Workspace& workspace) const {
    cl_context context = workspace.program->context();
    const auto make_buffer = [&](cl_mem_flags flags) {
      return Create("make a buffer", clCreateBuffer, context, flags, buffer_bytes_, nullptr);
    };
    TS_ASSIGN_OR_RETURN(workspace.queue, MakeQueue(context, device_));
    TS_ASSIGN_OR_RETURN(workspace.source, make_buffer(CL_MEM_READ_ONLY));
    TS_ASSIGN_OR_RETURN(workspace.out, make_buffer(CL_MEM_WRITE_ONLY));
    return absl::OkStatus();
  }

  // Halves the outermost axis until the spans, the output and any list each fit a buffer.
  absl::Status CopyInPieces(const Workspace& workspace, const StridedCopy& copy,
                            std::span<const DataType> types, std::span<const std::byte> source,
                            std::span<std::byte> out) const {
    const bool list_fits = std::ranges::all_of(copy.axes, [&](const CopyAxis& axis) {
      return axis.list == nullptr || axis.count <= buffer_bytes_ / kMaxUnitBytes;
    });
    if (list_fits && std::ssize(out) <= buffer_bytes_) {
      const Footprint spans(copy, kMaxGapBytes);
      if (spans.span_count() * spans.span_bytes() <= buffer_bytes_) {
        TS_ASSIGN_OR_RETURN(const Launch launch,
                            LaunchFor(workspace.program->context(), spans.packed_copy(), types));
        TS_RETURN_IF_ERROR(UploadSpans(workspace, spans, source));
        return Run(workspace, launch, out);
      }
    }

    return CopyHalves(copy, out, [&](const StridedCopy& half, std::span<std::byte> half_out) {
      return CopyInPieces(workspace, half, types, source, half_out);
    });
  }

  static absl::Status Run(const Workspace& workspace, const Launch& launch,
                          std::span<std::byte> out) {
    cl_event computed = nullptr;
    TS_RETURN_IF_ERROR(workspace.program->Enqueue(workspace.queue.get(), launch,
                                                  workspace.source.get(), workspace.out.get(),
                                                  {.done = &computed}));
    const Owned<cl_event> owner(computed);
    // The queue keeps the order anyway, but only a wait list makes the read fail with the kernel.
    return Check(clEnqueueReadBuffer(workspace.queue.get(), workspace.out.get(), CL_TRUE, 0,
                                     out.size(), out.data(), 1, &computed, nullptr),
                 "compute a result");
  }

  cl_device_id device_;
  int64_t buffer_bytes_;
  mutable std::atomic<int64_t> fallback_count_ = 0;
  mutable Mutex mutex_;
  mutable std::shared_ptr<const Program> program_ ABSL_GUARDED_BY(mutex_);  // Null after an error.
  mutable std::vector<Workspace> idle_workspaces_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(cl_device_id device,
                                                     const BackendOptions& options) {
  if (options.max_buffer_bytes < kMaxUnitBytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("max_buffer_bytes is %d, but must be at least %d", options.max_buffer_bytes,
                        kMaxUnitBytes));
  }
  TS_ASSIGN_OR_RETURN(auto program, BuildInNewContext(device));
  const auto most = Query<cl_ulong>(clGetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  return std::make_unique<DeviceBackend>(std::move(program),
                                         std::min<uint64_t>(options.max_buffer_bytes, most));
}

}  // namespace tensorslice::opencl
