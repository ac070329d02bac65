#include "server/scheduler.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <barrier>
#include <latch>

#include "absl/time/clock.h"
#include "tensorslice/cpu_backend.h"

namespace tensorslice::server {
namespace {

class BlockingBackend final : public Backend {
 public:
  std::string Describe() const override { return "a device"; }
  bool Blocks() const override { return true; }
  absl::Status Apply(const Transfer&, std::span<const std::byte>,
                     std::span<std::byte>) const override {
    return absl::UnimplementedError("");
  }
  absl::Status Fill(const Progression&, ElementRange, std::span<std::byte>) const override {
    return absl::UnimplementedError("");
  }
};

TEST(Scheduler, WaitingForOneThingHoldsUpNoOtherWork) {
  constexpr std::array kKinds = {Work::kCompute, Work::kRead, Work::kWrite, Work::kDevice};
  const BlockingBackend device;
  for (const Work stuck : kKinds) {
    std::latch others_ran(kKinds.size() - 1);
    {
      Scheduler scheduler(device, 1);
      for (int i = 0; i < 20; ++i) scheduler.Post(stuck, [&] { others_ran.wait(); });
      for (const Work other : kKinds) {
        if (other != stuck) scheduler.Post(other, [&] { others_ran.count_down(); });
      }
    }
    EXPECT_TRUE(others_ran.try_wait());
  }
}

TEST(Scheduler, ThreadsThatAreStuckOnStorageAreReplacedUpToABound) {
  const CpuBackend backend;
  std::latch released(1);
  std::atomic<int> started = 0;
  Scheduler scheduler(backend, 1);
  for (int i = 0; i < 100; ++i) {
    scheduler.Post(Work::kRead, [&] {
      ++started;
      released.wait();
    });
  }
  for (int ticks_at_the_bound = 0; ticks_at_the_bound < 10;
       absl::SleepFor(absl::Milliseconds(20))) {
    scheduler.ReplaceStuckThreads();
    if (started >= 64) ++ticks_at_the_bound;
  }
  EXPECT_EQ(started, 64);
  released.count_down();
}

TEST(Scheduler, EveryComputeThreadWorksAtOnce) {
  constexpr int kThreads = 5;
  const CpuBackend backend;
  std::barrier all_running(kThreads);
  std::atomic<int> in_arena = 0;
  {
    Scheduler scheduler(backend, kThreads);
    for (int i = 0; i < kThreads; ++i) {
      scheduler.Post(Work::kCompute, [&] {
        all_running.arrive_and_wait();
        std::array<char, 16> name{};
        pthread_getname_np(pthread_self(), name.data(), name.size());
        if (std::string_view(name.data()) == "compute") ++in_arena;
      });
    }
  }
  EXPECT_EQ(in_arena, kThreads);
}

TEST(Scheduler, AKernelAfterANestedShareWaitsForNoPlaceInTheArena) {
  const CpuBackend cpu;
  std::barrier both_working(2);
  std::atomic<int> copied = 0;
  {
    Scheduler scheduler(cpu, 2);
    const Workers& workers = scheduler.WorkersFor(Work::kCompute);
    const auto work = [&](int /*worker*/) {
      both_working.arrive_and_wait();
      absl::Status status = workers.Share(1, [](int) { return absl::OkStatus(); });
      const std::array from = {std::byte{7}};
      std::array<std::byte, 1> to{};
      status.Update(scheduler.BackendFor(Work::kCompute).Apply(Transfer::Of({}), from, to));
      copied += to == from ? 1 : 0;
      return status;
    };
    std::latch done(1);
    scheduler.Post(Work::kCompute, [&] {
      EXPECT_TRUE(workers.Share(2, work).ok());
      done.count_down();
    });
    done.wait();
  }
  EXPECT_EQ(copied, 2);
}

}  // namespace
}  // namespace tensorslice::server
