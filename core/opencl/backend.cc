#include "tensorslice/opencl/backend.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "api.h"
#include "launch.h"
#include "program.h"
#include "tensorslice/cpu_backend.h"
#include "tensorslice/error.h"
#include "tensorslice/footprint.h"
#include "tensorslice/internal/boxes.h"
#include "tensorslice/opencl/device.h"
#include "tiling.h"

namespace tensorslice::opencl {
namespace {

// Sending a gap of this size costs about as much as starting another span.
constexpr int64_t kMaxGapBytes = 128;

// What one call works with. Calls that overlap have a queue each, so none waits for another.
struct Lane {
  std::shared_ptr<const Program> program;
  Owned<cl_command_queue> queue;
  Owned<cl_mem> source;
  Owned<cl_mem> out;
};

// The driver never sees `source`, which may be a mapped file that shrinks: a fault is survivable
// only in ordinary code.
absl::Status Send(const Lane& lane, const Footprint& spans, std::span<const std::byte> source) {
  cl_int code = CL_SUCCESS;
  void* const mapped = clEnqueueMapBuffer(
      lane.queue.get(), lane.source.get(), CL_TRUE, CL_MAP_WRITE_INVALIDATE_REGION, 0,
      spans.span_count() * spans.span_bytes(), 0, nullptr, nullptr, &code);
  TS_RETURN_IF_ERROR(Check(code, "map a buffer"));
  for (int64_t i = 0; i < spans.span_count(); ++i) {
    std::memcpy(static_cast<std::byte*>(mapped) + i * spans.span_bytes(),
                &source[spans.SpanOffset(i)], spans.span_bytes());
  }
  return Check(
      clEnqueueUnmapMemObject(lane.queue.get(), lane.source.get(), mapped, 0, nullptr, nullptr),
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

  absl::Status Copy(const StridedCopy& copy, std::span<const std::byte> source,
                    std::span<std::byte> out) const override {
    return WithLane([&](const Lane& lane) { return CopyInPieces(lane, copy, source, out); });
  }

  absl::Status Fill(const Progression& progression, ElementRange range,
                    std::span<std::byte> out) const override {
    if (range.size() == 0) return absl::OkStatus();
    return WithLane([&](const Lane& lane) {
      if (!lane.program->CanFill(progression)) {
        ++fallback_count_;
        return CpuBackend().Fill(progression, range, out);
      }
      const int width = ByteWidth(progression.type);
      for (ElementRange piece{range.begin, range.begin}; piece.end < range.end;) {
        piece = {piece.end, piece.end + std::min(range.end - piece.end, buffer_bytes_ / width)};
        TS_RETURN_IF_ERROR(
            Run(lane, LaunchFor(progression, piece),
                out.subspan((piece.begin - range.begin) * width, piece.size() * width)));
      }
      return absl::OkStatus();
    });
  }

 private:
  // After an error a driver may refuse all further work in that context, so it is dropped with all
  // its lanes, and the next call makes another.
  absl::Status WithLane(absl::FunctionRef<absl::Status(const Lane&)> work) const {
    TS_ASSIGN_OR_RETURN(Lane lane, TakeLane());
    absl::Status status = lane.queue ? absl::OkStatus() : Equip(lane);
    if (status.ok()) status = work(lane);
    // Nothing may write to the caller's memory after this call.
    if (!status.ok() && lane.queue) clFinish(lane.queue.get());
    const std::lock_guard lock(mutex_);
    if (lane.program != program_) return status;
    if (status.ok()) {
      idle_lanes_.push_back(std::move(lane));
    } else {
      idle_lanes_.clear();
      program_ = nullptr;
    }
    return status;
  }

  // An idle lane, or else one that has only its program.
  absl::StatusOr<Lane> TakeLane() const {
    const std::lock_guard lock(mutex_);
    if (program_ == nullptr) {
      TS_ASSIGN_OR_RETURN(program_, BuildInNewContext(device_));
    }
    if (idle_lanes_.empty()) return Lane{program_};
    Lane lane = std::move(idle_lanes_.back());
    idle_lanes_.pop_back();
    return lane;
  }

  absl::Status Equip(Lane& lane) const {
    cl_context context = lane.program->context();
    const auto make_buffer = [&](cl_mem_flags flags) {
      return Create("make a buffer", clCreateBuffer, context, flags, buffer_bytes_, nullptr);
    };
    TS_ASSIGN_OR_RETURN(lane.queue, MakeQueue(context, device_));
    TS_ASSIGN_OR_RETURN(lane.source, make_buffer(CL_MEM_READ_ONLY));
    TS_ASSIGN_OR_RETURN(lane.out, make_buffer(CL_MEM_WRITE_ONLY));
    return absl::OkStatus();
  }

  // Halves the outermost axis until the spans, the output and any list each fit a buffer.
  absl::Status CopyInPieces(const Lane& lane, const StridedCopy& copy,
                            std::span<const std::byte> source, std::span<std::byte> out) const {
    const bool list_fits = std::ranges::all_of(copy.axes, [&](const CopyAxis& axis) {
      return axis.list == nullptr || axis.count <= buffer_bytes_ / kMaxUnitBytes;
    });
    if (list_fits && std::ssize(out) <= buffer_bytes_) {
      const Footprint spans(copy, kMaxGapBytes);
      if (spans.span_count() * spans.span_bytes() <= buffer_bytes_) {
        TS_ASSIGN_OR_RETURN(const Launch launch,
                            LaunchFor(lane.program->context(), spans.packed_copy()));
        TS_RETURN_IF_ERROR(Send(lane, spans, source));
        return Run(lane, launch, out);
      }
    }

    return CopyHalves(copy, out, [&](const StridedCopy& half, std::span<std::byte> half_out) {
      return CopyInPieces(lane, half, source, half_out);
    });
  }

  static absl::Status Run(const Lane& lane, const Launch& launch, std::span<std::byte> out) {
    cl_event computed = nullptr;
    TS_RETURN_IF_ERROR(lane.program->Enqueue(lane.queue.get(), launch, lane.source.get(),
                                             lane.out.get(), {.done = &computed}));
    const Owned<cl_event> owner(computed);
    // The queue keeps the order anyway, but only a wait list makes the read fail with the kernel.
    return Check(clEnqueueReadBuffer(lane.queue.get(), lane.out.get(), CL_TRUE, 0, out.size(),
                                     out.data(), 1, &computed, nullptr),
                 "compute a result");
  }

  cl_device_id device_;
  int64_t buffer_bytes_;
  mutable std::atomic<int64_t> fallback_count_ = 0;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Program> program_;  // Null after an error.
  mutable std::vector<Lane> idle_lanes_;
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
