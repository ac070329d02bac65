// A request from open to end, on real threads and with no transport.
#include "server/request.h"

#include <gmock/gmock.h>
#include <malloc.h>

#include <atomic>
#include <filesystem>
#include <future>
#include <latch>
#include <new>
#include <numeric>
#include <random>
#include <vector>

#include "absl/time/clock.h"
#include "core/io/scratch.h"
#include "support/memory_blob.h"
#include "support/status.h"
#include "tensorslice/cpu_backend.h"

namespace tensorslice::server {
namespace {

using test::Fails;
using test::IsOk;
using test::Must;

constexpr int64_t kMessageBytes = 16;
constexpr int64_t kSourceBytes = 250;

TensorSpec Uint8(Shape shape) { return Must(TensorSpec::Make(DataType::kUint8, std::move(shape))); }

std::vector<uint8_t> Iota(int64_t first = 0) {
  std::vector<uint8_t> bytes(kSourceBytes - first);
  std::iota(bytes.begin(), bytes.end(), first);
  return bytes;
}

// Runs one request. It is also the store, in which every name holds Iota(), and the sink, which
// destroys the request as soon as that ends. Hooks see each stage.
class Harness final : public Opener, public Request::Sink {
 public:
  std::function<absl::Status()> on_open = absl::OkStatus;
  std::function<absl::Status()> on_planned = absl::OkStatus;
  std::function<void()> on_ready_for_inputs;
  std::function<absl::Status(ElementRange)> on_run = [](ElementRange) { return absl::OkStatus(); };
  std::function<void()> on_message = [this] { Later([this] { request->OnDelivered(true); }); };
  bool is_sequential = false;  // If so, a stream is cut into bands.

  void Start(Goal goal = Goal::kStream, Batch batch = Batch::Of(Stored{"a", "1"}, Index{}),
             int64_t offset = 0, int64_t end = INT64_MAX) {
    request = std::make_unique<Request>(CallContext{.engine = engine, .stop = stop}, goal, *this);
    request->Start(std::move(batch), nullptr, {offset, end});
  }

  // Returns how the request ended, once its ticket is back.
  absl::Status AwaitEnd() {
    absl::Status status = ended_.get_future().get();
    AwaitIdleThreads();
    const Admission::Usage usage = admission->usage();
    EXPECT_EQ(usage.memory_bytes + usage.spool_bytes + usage.open_files, 0);
    EXPECT_EQ(open_sources, 0);
    return status;
  }

  void AwaitIdleThreads() const {
    while (engine.scheduler.task_count() > 0) absl::SleepFor(absl::Microseconds(100));
  }

  void Later(std::function<void()> task) { engine.scheduler.Post(Work::kWrite, std::move(task)); }

  std::atomic<int> open_sources = 0;
  std::atomic<int> running_reads = 0;
  std::vector<uint8_t> received;
  std::vector<uint8_t> destination;
  std::stop_source stop;
  const test::Scratch spool;
  // ThreadSanitizer cannot see how oneTBB's workers synchronise.
  const CpuBackend backend{{.min_task_bytes = int64_t{1} << 40U}};
  const std::shared_ptr<Admission> admission = std::make_shared<Admission>(
      AdmissionLimits{.memory_bytes = 64 << 20, .spool_bytes = 20 << 20, .open_files = 4});
  std::unique_ptr<Request> request;

 private:
  class WatchedBlob final : public test::MemoryBlob {
   public:
    WatchedBlob(Harness& harness, const std::vector<uint8_t>& bytes)
        : MemoryBlob({bytes.begin(), bytes.end()}), harness_(harness) {
      ++harness_.open_sources;
    }
    ~WatchedBlob() override { --harness_.open_sources; }

    const void* open_file() const override { return this; }
    bool is_sequential() const override { return harness_.is_sequential; }

    absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
      const std::shared_ptr<void> running(nullptr, [this](void*) { --harness_.running_reads; });
      ++harness_.running_reads;
      const absl::Status status = harness_.on_run({offset, offset + std::ssize(out)});
      return status.ok() ? MemoryBlob::ReadAt(offset, out) : status;
    }

   private:
    Harness& harness_;
  };

  absl::StatusOr<SourcePointer> Open(const Stored&, const Workers&) override {
    if (absl::Status status = on_open(); !status.ok()) return status;
    return Source::Open(
        {std::make_shared<WatchedBlob>(*this, Iota()), {{Uint8({kSourceBytes})}}, nullptr, "1"},
        absl::Now(), nullptr);
  }

  absl::StatusOr<SourcePointer> OpenWithoutDescriptor(const Stored&) override {
    const std::vector<uint8_t> bytes = Iota();
    return Source::Open(
        {std::make_shared<test::MemoryBlob>(std::string(bytes.begin(), bytes.end())),
         {{Uint8({kSourceBytes})}}},
        absl::InfinitePast(), nullptr);
  }
  SourcePointer OpenIfBrief(const Stored&, Memo*) override { return nullptr; }
  absl::Status OnPlanned(const Manifest&) override { return on_planned(); }
  void OnReadyForInputs() override { Later(on_ready_for_inputs); }

  void OnReadyToPlace(int64_t) override {
    request->Place(std::as_writable_bytes(std::span(destination)));
  }

  void Keep(const OutputMessage& message) {
    EXPECT_LE(message.data.bytes.size(), kMessageBytes);
    for (const std::byte byte : message.data.bytes) received.push_back(static_cast<uint8_t>(byte));
  }

  void OnMessage(OutputMessage message) override {
    Keep(message);
    on_message();
  }

  void OnEnd(absl::StatusOr<OutputMessage> last) override {
    EXPECT_EQ(running_reads, 0);
    if (last.ok()) Keep(*last);
    request.reset();
    ended_.set_value(last.status());  // It throws if the request has ended before.
  }

  std::promise<absl::Status> ended_;

 public:
  Engine engine{*this,     spool.path(),          BufferPool({kMessageBytes, 4 * kMessageBytes}),
                admission, [](absl::Duration) {}, Scheduler(backend, 4)};
};

TEST(Request, DeliversEveryByteOnceFromAnyOffsetInMessagesOrBands) {
  for (const bool is_sequential : {false, true}) {
    for (const int64_t offset : {0, 7, 100, 250}) {
      Harness harness;
      harness.is_sequential = is_sequential;
      std::atomic<int64_t> runs = 0;
      harness.on_run = [&](ElementRange) {
        ++runs;
        return absl::OkStatus();
      };
      harness.Start(Goal::kStream, Batch::Of(Stored{"a", "1"}, Index{}), offset);
      EXPECT_TRUE(IsOk(harness.AwaitEnd()));
      EXPECT_EQ(harness.received, Iota(offset));
      const int64_t slot = is_sequential ? kSourceBytes : kMessageBytes;
      EXPECT_EQ(runs, (kSourceBytes - offset + slot - 1) / slot);
    }
  }
}

TEST(Request, StopsAtTheEndThatIsWanted) {
  for (const auto [begin, end] : {OutputRange{0, 1}, {7, 7}, {7, 101}, {240, 999}}) {
    Harness harness;
    harness.is_sequential = begin > 0;
    harness.Start(Goal::kPlace, Batch::Of(Stored{"a", "1"}, Index{}), begin, end);
    EXPECT_TRUE(IsOk(harness.AwaitEnd()));
    std::vector<uint8_t> expected = Iota(begin);
    expected.resize(std::min(end, kSourceBytes) - begin);
    EXPECT_EQ(harness.received, expected);
  }
}

TEST(Request, PlacesItsOutputAndEndsOnlyAfterTheLastWrite) {
  for (const bool stops : {false, true}) {
    Harness harness;
    harness.destination.resize(kSourceBytes);
    harness.on_run = [&](ElementRange range) {
      if (stops && range.begin == 2 * kMessageBytes) harness.stop.request_stop();
      if (range.begin == kMessageBytes) absl::SleepFor(absl::Milliseconds(10));
      return absl::OkStatus();
    };
    harness.Start(Goal::kPlace);
    EXPECT_EQ(absl::IsCancelled(harness.AwaitEnd()), stops);  // OnEnd checks that no read runs.
    EXPECT_EQ(harness.destination == Iota(), !stops);
    EXPECT_TRUE(harness.received.empty());
  }
}

TEST(Request, DescribingReadsNothing) {
  Harness harness;
  harness.on_run = [](ElementRange) { return absl::InternalError("the source was read"); };
  harness.Start(Goal::kDescribe);
  EXPECT_TRUE(IsOk(harness.AwaitEnd()));
  EXPECT_TRUE(harness.received.empty());
}

TEST(Request, AStalledSinkHoldsAFewSlotsAndNoThread) {
  Harness harness;
  std::atomic<int64_t> slots = 0;
  harness.on_message = [] {};
  harness.on_run = [&](ElementRange) {
    ++slots;
    return absl::OkStatus();
  };
  harness.Start();
  harness.AwaitIdleThreads();
  EXPECT_EQ(slots, ResultStream::kStreamSlots);
  EXPECT_EQ(harness.received.size(), kMessageBytes);
  EXPECT_GE(harness.admission->usage().memory_bytes, ResultStream::kStreamSlots * kSourceBytes);
  harness.request->OnDelivered(false);
  EXPECT_TRUE(absl::IsCancelled(harness.AwaitEnd()));
}

TEST(Request, AStopAtAnyStageStartsNoLaterOne) {
  enum Stage : uint8_t { kStart, kOpen, kPlan, kQueue, kCompute, kDeliver };
  for (const Stage stage : {kStart, kOpen, kPlan, kQueue, kCompute, kDeliver}) {
    Harness harness;
    std::atomic<Stage> furthest = kStart;
    const auto reach = [&](Stage reached) {
      if (furthest < reached) furthest = reached;
      if (reached == stage) harness.stop.request_stop();
      return absl::OkStatus();
    };
    harness.on_open = [&] { return reach(kOpen); };
    harness.on_run = [&](ElementRange) { return reach(kCompute); };
    harness.on_message = [&] { harness.request->OnDelivered(reach(kDeliver).ok()); };
    std::vector<std::shared_ptr<Ticket>> hogs;  // They leave room to plan, and none to read.
    harness.on_planned = [&] {
      for (int64_t bytes = 32 << 20; stage == kQueue && bytes > 0;) {
        if (!hogs.emplace_back(harness.admission->Issue())->Reserve({.memory_bytes = bytes}).ok())
          bytes /= 2;
      }
      return reach(kPlan);
    };

    reach(kStart).IgnoreError();
    harness.Start(Goal::kStream, {{Stored{"a"}, Stored{"b"}}, {{Index{}}}});
    if (stage == kQueue) {
      harness.AwaitIdleThreads();
      EXPECT_EQ(harness.admission->queue_length(), 1);
      reach(kQueue).IgnoreError();
      harness.admission->ReviewQueue(absl::Now());
      hogs.clear();
    }
    EXPECT_TRUE(absl::IsCancelled(harness.AwaitEnd())) << stage;
    // A slot that was being computed may still be delivered.
    EXPECT_LE(furthest, stage == kCompute ? kDeliver : stage);
    EXPECT_LE(harness.received.size(), kMessageBytes);
  }
}

TEST(Request, AnErrorWaitsForTheSlotsThatAreStillRunning) {
  Harness harness;
  std::latch all_running(ResultStream::kStreamSlots);
  harness.on_run = [&](ElementRange range) {
    all_running.arrive_and_wait();
    if (range.begin == 0) return absl::DataLossError("gone");
    absl::SleepFor(absl::Milliseconds(20));
    return absl::OkStatus();
  };
  harness.Start();
  EXPECT_TRUE(absl::IsDataLoss(harness.AwaitEnd()));  // OnEnd checks that no read runs.
}

TEST(Request, EndsOnceAndInOrderWhateverGoesWrongWhen) {
  enum Fault : uint8_t { kNone, kSourceFails, kNoMemory, kStopped, kReceiverGone, kFaultCount };
  std::mt19937 random(1);
  for (int round = 0; round < 150; ++round) {
    const auto fault = static_cast<Fault>(round % kFaultCount);
    const auto at = static_cast<int64_t>(random() % 10) * kMessageBytes;
    Harness harness;
    harness.on_message = [&] {
      const bool due = std::ssize(harness.received) > at;
      if (due && fault == kStopped) harness.stop.request_stop();
      harness.Later(
          [&harness, ok = !due || fault != kReceiverGone] { harness.request->OnDelivered(ok); });
    };
    harness.on_run = [&](ElementRange range) {
      if (fault == kNoMemory && range.begin == at) throw std::bad_alloc();
      return fault == kSourceFails && range.begin == at ? absl::DataLossError("gone")
                                                        : absl::OkStatus();
    };
    harness.Start();
    EXPECT_EQ(harness.AwaitEnd().ok(), fault == kNone) << round;
    EXPECT_EQ(harness.received.size() == kSourceBytes, fault == kNone) << round;
    for (size_t i = 0; i < harness.received.size(); ++i) ASSERT_EQ(harness.received[i], i);
  }
}

TEST(Request, TakesInputsInMemoryOrOnDiskUnlessItIsStopped) {
  for (const int64_t rows : {1, 70'000}) {
    for (const bool stops : {false, true}) {
      Harness harness;
      harness.on_ready_for_inputs = [&] {
        EXPECT_EQ(harness.admission->usage().spool_bytes, rows > 1 ? rows * kSourceBytes : 0);
        EXPECT_TRUE(std::filesystem::is_empty(harness.spool.path()));
        EXPECT_TRUE(
            IsOk(harness.request->Append(std::vector<std::byte>((rows - 1) * kSourceBytes))));
        const std::vector<uint8_t> last_row = Iota();
        EXPECT_TRUE(IsOk(harness.request->Append(std::as_bytes(std::span(last_row)))));
        if (stops) harness.stop.request_stop();
        harness.request->EndInputs();
      };
      harness.Start(Goal::kExchange, Batch::Of(Uint8({rows, kSourceBytes}), Index{-1}));
      EXPECT_EQ(absl::IsCancelled(harness.AwaitEnd()), stops);
      EXPECT_EQ(harness.received, stops ? std::vector<uint8_t>() : Iota());
    }
  }
}

TEST(Request, RefusesInputsThatCannotBeSpooled) {
  const auto exchange = [](int64_t bytes, const char* folder) {
    Harness harness;
    harness.engine.spool_directory /= folder;
    harness.Start(Goal::kExchange, Batch::Of(Uint8({bytes}), Index{0}));
    return harness.AwaitEnd();
  };
  EXPECT_TRUE(Fails(exchange(int64_t{1} << 60U, ""), ErrorReason::kDiskFull));
  EXPECT_TRUE(Fails(exchange(21 << 20, ""), ErrorReason::kLimitExceeded, "--spool-limit"));
  EXPECT_TRUE(Fails(exchange(17 << 20, "none"), ErrorReason::kIoError, "none"));
}

TEST(Request, KeepsOpenOnlyTheFilesThatItsTicketHasRoomFor) {
  Harness harness;
  Batch batch;
  for (int64_t i = 0; i < kSourceBytes; ++i) {
    batch.sources.emplace_back(Stored{std::to_string(i)});
    batch.operations.push_back({Index{i}, i});
  }
  harness.on_run = [&](ElementRange) {
    EXPECT_LE(harness.open_sources, 16 + 4);
    return absl::OkStatus();
  };
  harness.Start(Goal::kStream, batch);
  EXPECT_TRUE(IsOk(harness.AwaitEnd()));
  EXPECT_EQ(harness.received, Iota());
}

// Under AddressSanitizer the allocator reports nothing, and only the second check has force.
TEST(Job, PlanningTakesNoMoreThanItReserves) {
  const auto in_use = [] {
    return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
  };
  for (const Batch& one :
       {Batch::Of(Uint8({9, 9}), Index{0}), Batch::Of(Uint8({9}), Index{IndexList(100)}),
        Batch::Of(Uint8(Shape(25, 3)), Index(25, Slice{.step = 2})),
        Batch::Of(Uint8({}), Index(kMaxRank, NewAxis{})), Batch::Of(Range{0, 9})}) {
    const Batch batch{one.sources, std::vector(2000, one.operations[0])};
    const Sources sources(batch.sources.size());
    const int64_t before = in_use();
    int64_t reserved = Job::PlanningBytes(batch);
    const Job job = Must(Job::Make(batch, sources, [&](int64_t bytes) {
      reserved += bytes;
      return absl::OkStatus();
    }));
    EXPECT_LE(in_use() - before, reserved);
    EXPECT_LE(reserved, 2000 * 5120);
  }
}

}  // namespace
}  // namespace tensorslice::server
