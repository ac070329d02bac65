// The stream's state machine on real threads, with no gRPC.
#include "server/result_stream.h"

#include <gmock/gmock.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <barrier>
#include <latch>
#include <new>
#include <numeric>
#include <random>
#include <vector>

#include "support/status.h"
#include "tensorslice/cpu_backend.h"

namespace tensorslice::server {
namespace {

using test::Fails;
using test::Must;

constexpr int64_t kChunkBytes = 16;
constexpr int64_t kSourceBytes = 250;

// The bytes 0, 1, 2, ..., with a hook that sees each read.
class WatchedSource final : public Source {
 public:
  explicit WatchedSource(std::function<absl::Status(ElementRange)> on_run)
      : Source(Layout{Must(TensorSpec::Make(DataType::kUint8, {kSourceBytes}))}, ""),
        on_run_(std::move(on_run)) {
    std::iota(bytes_.begin(), bytes_.end(), 0);
  }

  absl::Status Run(const Plan& plan, const Backend& backend, ElementRange range,
                   std::span<std::byte> out) const override {
    const absl::Status status = on_run_(range);
    return status.ok() ? plan.Run(backend, std::as_bytes(std::span(bytes_)), range, out) : status;
  }

 private:
  std::array<uint8_t, kSourceBytes> bytes_{};
  std::function<absl::Status(ElementRange)> on_run_;
};

// Streams a WatchedSource. Results are read after Settle, when no thread is left.
class Harness final : public ChunkWriter {
 public:
  // What the writer does about each chunk but the last.
  std::function<void()> on_write = [this] { stream->OnWritten(true); };

  void Start(std::function<absl::Status(ElementRange)> on_run) {
    const auto job = std::make_shared<const Job>(Must(Job::Make(
        Batch::Of(Stored{}, Index{}), {std::make_shared<WatchedSource>(std::move(on_run))})));
    stream = std::make_shared<ResultStream>(job, 0, *scheduler, buffers_, nullptr, *this,
                                            stop.get_token());
    stream->Start();
  }

  void Settle() { owned_scheduler.reset(); }

  void Write(OutputChunk chunk) override {
    EXPECT_EQ(chunk.offset, received.size());
    EXPECT_TRUE(endings.empty());
    for (const std::byte byte : chunk.data.bytes) received.push_back(static_cast<uint8_t>(byte));
    if (chunk.last) {
      endings.emplace_back();
    } else {
      on_write();
    }
  }

  void Abort(const absl::Status& error) override { endings.push_back(error); }

  const CpuBackend backend;
  std::unique_ptr<Scheduler> owned_scheduler = std::make_unique<Scheduler>(backend, 4);
  Scheduler* scheduler = owned_scheduler.get();  // For tasks, while Settle waits for them.
  std::stop_source stop;
  std::shared_ptr<ResultStream> stream;
  std::vector<uint8_t> received;
  std::vector<absl::Status> endings;

 private:
  BufferPool buffers_{kChunkBytes, 4};
};

TEST(ResultStream, ComputesAheadOfAStalledWriterButOnlyAWindow) {
  Harness harness;
  harness.on_write = [] {};
  std::atomic<size_t> chunks = 0;
  harness.Start([&](ElementRange) {
    ++chunks;
    return absl::OkStatus();
  });
  harness.Settle();  // Returns, so the stalled stream holds no thread.
  EXPECT_EQ(chunks, ResultStream::kWindow);
  EXPECT_EQ(harness.received.size(), kChunkBytes);
  EXPECT_TRUE(harness.endings.empty());
}

TEST(ResultStream, NoWorkStartsAfterAStop) {
  Harness harness;
  harness.stop.request_stop();
  harness.Start([](ElementRange) {
    ADD_FAILURE() << "the source was read";
    return absl::OkStatus();
  });
  harness.Settle();
  ASSERT_EQ(harness.endings.size(), 1);
  EXPECT_TRUE(absl::IsCancelled(harness.endings[0]));
}

TEST(ResultStream, AFailedAllocationEndsOnlyTheStream) {
  Harness harness;
  harness.Start([](ElementRange) -> absl::Status { throw std::bad_alloc(); });
  harness.Settle();
  ASSERT_EQ(harness.endings.size(), 1);
  EXPECT_TRUE(Fails(harness.endings[0], ErrorReason::kOutOfResources));
}

TEST(ResultStream, EndsOnceAndInOrderWhateverGoesWrongWhen) {
  enum Fault : uint8_t { kNone, kSourceFails, kStopped, kReceiverGone };
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const auto fault = static_cast<Fault>(round % 4);
    const auto at = static_cast<int64_t>(random() % 10) * kChunkBytes;
    Harness harness;
    harness.on_write = [&] {
      const bool due = std::ssize(harness.received) > at;
      if (due && fault == kStopped) harness.stop.request_stop();
      const bool ok = !due || fault != kReceiverGone;
      harness.scheduler->Post(Pool::kIo, [&harness, ok] { harness.stream->OnWritten(ok); });
    };
    harness.Start([&](ElementRange range) {
      const bool fails = fault == kSourceFails && range.begin == at;
      return fails ? absl::DataLossError("gone") : absl::OkStatus();
    });
    harness.Settle();

    ASSERT_EQ(harness.endings.size(), 1) << round;
    EXPECT_EQ(harness.endings[0].ok(), fault == kNone) << round;
    EXPECT_EQ(harness.received.size() == kSourceBytes, fault == kNone) << round;
    for (size_t i = 0; i < harness.received.size(); ++i) ASSERT_EQ(harness.received[i], i);
  }
}

// Stands for a device that is busy until it is released.
class StuckBackend final : public Backend {
 public:
  std::string Describe() const override { return "stuck"; }
  bool Blocks() const override { return true; }
  absl::Status Copy(const StridedCopy&, std::span<const std::byte>,
                    std::span<std::byte>) const override {
    released.wait();
    return absl::OkStatus();
  }
  absl::Status Fill(const Progression&, ElementRange, std::span<std::byte>) const override {
    return absl::OkStatus();
  }

  std::latch released{1};
};

TEST(Scheduler, WaitingForADeviceHoldsUpNoOtherWork) {
  StuckBackend device;
  std::array<Harness, 8> harnesses;
  {
    Scheduler scheduler(device, 1);
    for (Harness& harness : harnesses) {
      harness.scheduler = &scheduler;
      harness.Start([](ElementRange) { return absl::OkStatus(); });
    }
    scheduler.Post(Pool::kCompute,
                   [&] { scheduler.Post(Pool::kIo, [&] { device.released.count_down(); }); });
  }
  for (const Harness& harness : harnesses)
    EXPECT_THAT(harness.endings, testing::ElementsAre(absl::OkStatus()));
}

TEST(Scheduler, EveryComputeThreadWorksAtOnce) {
  constexpr int kThreads = 5;
  const CpuBackend backend;
  std::barrier all_running(kThreads);
  std::atomic<int> in_arena = 0;
  {
    Scheduler scheduler(backend, kThreads);
    for (int i = 0; i < kThreads; ++i) {
      scheduler.Post(Pool::kCompute, [&] {
        all_running.arrive_and_wait();
        std::array<char, 16> name{};
        pthread_getname_np(pthread_self(), name.data(), name.size());
        if (std::string_view(name.data()) == "compute") ++in_arena;
      });
    }
  }
  EXPECT_EQ(in_arena, kThreads);
}

}  // namespace
}  // namespace tensorslice::server
