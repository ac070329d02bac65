#include "measure.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <vector>

#include "core/opencl/rig.h"
#include "support/status.h"
#include "tensorslice/cpu_backend.h"
#include "tensorslice/tensor.h"

namespace tensorslice::bench {
namespace {

using test::Must;
using test::Require;

constexpr size_t kMinRounds = 5;

void RequireOk(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

Buffer Noise(int64_t size) {
  const test::Bytes noise = test::Random(0).Noise(1'000'003);
  Buffer buffer = Must(Buffer::Allocate(size));
  for (int64_t at = 0; at < size; at += std::ssize(noise)) {
    std::memcpy(&buffer.bytes()[at], noise.data(), std::min(size - at, std::ssize(noise)));
  }
  return buffer;
}

// The axes of `copy`, counting bytes, from the inside out. The first is a contiguous run.
std::vector<CopyAxis> ByteAxes(StridedCopy copy) {
  copy.AppendAxis({copy.element_bytes, 1});
  if (copy.axes.back().byte_stride != 1) copy.axes.push_back({1, 1});
  return {copy.axes.rbegin(), copy.axes.rend()};
}

// The source's side of a call of clEnqueueCopyBufferRect.
struct Rectangle {
  std::array<size_t, 3> origin;
  std::array<size_t, 3> region;
  size_t row_pitch;
  size_t slice_pitch;
};

std::optional<Rectangle> AsRectangle(const StridedCopy& copy) {
  std::vector<CopyAxis> axes = ByteAxes(copy);
  while (axes.size() < 3) axes.push_back({1, axes.back().count * axes.back().byte_stride});
  const int64_t row_pitch = axes[1].byte_stride;
  const int64_t slice_pitch = axes[2].byte_stride;
  if (axes.size() > 3 || row_pitch < 0 || slice_pitch < 0 || slice_pitch % row_pitch != 0) {
    return std::nullopt;
  }
  const auto sizes = [](auto... values) { return std::array{static_cast<size_t>(values)...}; };
  const int64_t at = copy.byte_offset;
  return Rectangle{sizes(at % row_pitch, at % slice_pitch / row_pitch, at / slice_pitch),
                   sizes(axes[0].count, axes[1].count, axes[2].count),
                   static_cast<size_t>(row_pitch), static_cast<size_t>(slice_pitch)};
}

struct Contender {
  const char* name;
  double* median;
  bool on_host;  // Where its output goes.
  std::span<const std::byte> expected;
  std::function<void()> run;
  std::vector<double> samples;
};

// The outputs that all contenders share.
class Track {
 public:
  Track(const test::Session& session, int64_t bytes)
      : host(Must(Buffer::Allocate(bytes))), device(session.Allocate(bytes)), session_(session) {}

  void Race(std::vector<Contender>& contenders, double seconds) {
    for (const Contender& contender : contenders) Verify(contender);
    double spent = 0;
    for (size_t round = 0; round < kMinRounds || spent < seconds; ++round) {
      for (Contender& contender : contenders)
        spent += contender.samples.emplace_back(Time(contender));
    }
    for (Contender& contender : contenders) {
      std::ranges::sort(contender.samples);
      *contender.median = contender.samples[contender.samples.size() / 2];
    }
  }

  Buffer host;
  test::Shared<cl_mem> device;

 private:
  double Time(const Contender& contender) const {
    const auto start = std::chrono::steady_clock::now();
    contender.run();
    if (!contender.on_host) Require(clFinish(session_.queue()));
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  void Verify(const Contender& contender) {
    const std::span<std::byte> bytes = host.bytes();
    std::ranges::fill(bytes, std::byte{0});
    Require(clEnqueueWriteBuffer(session_.queue(), device.get(), CL_TRUE, 0, bytes.size(),
                                 bytes.data(), 0, nullptr, nullptr));
    Time(contender);
    if (!contender.on_host) {
      Require(clEnqueueReadBuffer(session_.queue(), device.get(), CL_TRUE, 0, bytes.size(),
                                  bytes.data(), 0, nullptr, nullptr));
    }
    if (std::memcmp(bytes.data(), contender.expected.data(), bytes.size()) != 0) {
      throw std::runtime_error(absl::StrFormat("%s gave a wrong result", contender.name));
    }
  }

  const test::Session& session_;
};

}  // namespace

Timings Measure(const Case& slice, double seconds) {
  const test::Rig& rig = test::Rig::Native();
  cl_command_queue queue = rig.session.queue();
  const Layout layout{Must(TensorSpec::Make(slice.type, slice.shape))};
  const Plan plan = Must(Plan::Make(Must(ParseIndex(slice.index)), layout));
  const opencl::DevicePlan device_plan = Must(rig.kernels.Configure(plan));
  const int64_t size = plan.result().byte_count();

  const Buffer source = Noise(layout.spec.byte_count());
  const test::Shared<cl_mem> device_source = rig.session.Upload(source.bytes());
  Buffer expected = Must(Buffer::Allocate(size));
  RequireOk(plan.Run(CpuBackend(), source.bytes(), expected.bytes()));
  const std::span<const std::byte> head = source.bytes().first(size);

  Track track(rig.session, size);
  cl_mem in = device_source.get();
  cl_mem out = track.device.get();
  const auto copy = [&] {
    Require(clEnqueueCopyBuffer(queue, in, out, 0, 0, size, 0, nullptr, nullptr));
  };
  const auto copy_from_host = [&] {
    Require(clEnqueueWriteBuffer(queue, in, CL_FALSE, 0, size, head.data(), 0, nullptr, nullptr));
    copy();
    Require(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, size, track.host.bytes().data(), 0, nullptr,
                                nullptr));
  };

  Timings timings{.row_bytes = ByteAxes(*plan.copy()).front().count};
  std::vector<Contender> contenders = {
      {"the CPU", &timings.cpu, true, expected.bytes(),
       [&] { RequireOk(plan.Run(CpuBackend(), source.bytes(), track.host.bytes())); }},
      {"the device", &timings.device, false, expected.bytes(),
       [&] { RequireOk(device_plan.Enqueue(queue, in, out)); }},
      {"the back end", &timings.from_host, true, expected.bytes(),
       [&] { RequireOk(plan.Run(*rig.backend, source.bytes(), track.host.bytes())); }},
      {"the copy", &timings.copy, false, head, copy},
      {"the copy from the host", &timings.copy_from_host, true, head, copy_from_host},
  };
  if (const std::optional<Rectangle> rectangle = AsRectangle(*plan.copy())) {
    const auto copy_rectangle = [=] {
      constexpr std::array<size_t, 3> kStart{};
      Require(clEnqueueCopyBufferRect(queue, in, out, rectangle->origin.data(), kStart.data(),
                                      rectangle->region.data(), rectangle->row_pitch,
                                      rectangle->slice_pitch, 0, 0, 0, nullptr, nullptr));
    };
    contenders.push_back(
        {"the rectangle", &timings.rect.emplace(), false, expected.bytes(), copy_rectangle});
  }
  track.Race(contenders, seconds);
  return timings;
}

}  // namespace tensorslice::bench
