#include "server/scheduler.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <array>
#include <atomic>
#include <cassert>
#include <exception>
#include <new>
#include <thread>
#include <utility>

#include "tensorslice/error.h"
#include "thread_pool.h"

namespace tensorslice::server {
namespace {

constexpr int kStorageThreads = 8;  // There are as many for reads as for writes.
constexpr int kDeviceThreads = 4;   // This is enough for transfers and kernels to overlap.

// On a thread of the arena, execute() is a plain call. On any other it waits for a turn.
class ArenaBackend final : public Backend {
 public:
  ArenaBackend(tbb::task_arena& arena, const Backend& backend) : arena_(arena), backend_(backend) {}

  std::string Describe() const override { return backend_.Describe(); }

  absl::Status Copy(const StridedCopy& copy, std::span<const std::byte> source,
                    std::span<std::byte> out) const override {
    return arena_.execute([&] { return backend_.Copy(copy, source, out); });
  }

  absl::Status Apply(const Transfer& transfer, std::span<const std::byte> source,
                     std::span<std::byte> out) const override {
    return arena_.execute([&] { return backend_.Apply(transfer, source, out); });
  }

  absl::Status Fill(const Progression& progression, ElementRange range,
                    std::span<std::byte> out) const override {
    return arena_.execute([&] { return backend_.Fill(progression, range, out); });
  }

 private:
  tbb::task_arena& arena_;
  const Backend& backend_;
};

class ArenaWorkers final : public Workers {
 public:
  explicit ArenaWorkers(tbb::task_arena& arena) : arena_(arena) {}

  // A worker that waits for its own kernel must not take on another worker's whole share meanwhile.
  void Share(int count, absl::FunctionRef<void(int)> work) const override {
    const auto alone = [work](int worker) { tbb::this_task_arena::isolate([&] { work(worker); }); };
    arena_.execute([&] { tbb::parallel_for(0, count, alone, tbb::simple_partitioner()); });
  }

 private:
  tbb::task_arena& arena_;
};

}  // namespace

// The compute threads are ours, and join the arena for each task. oneTBB's own workers spin after a
// task, which between a stream's chunks takes the cores that the network needs; here they wake only
// when a kernel splits.
class Scheduler::Threads {
 public:
  Threads(const Backend& kernels, int compute_threads)
      : parallelism(tbb::global_control::max_allowed_parallelism, compute_threads + 1),
        arena(compute_threads, /*reserved_for_masters=*/0),
        bare_backend(kernels),
        arena_backend(arena, kernels),
        pools{{{"compute", compute_threads},
               {"read", kStorageThreads},
               {"write", kStorageThreads},
               {"device", kernels.Blocks() ? kDeviceThreads : 0}}} {
    arena.initialize();
  }

  ThreadPool& PoolFor(Work work) {
    assert(work != Work::kBrief);
    return pools[static_cast<size_t>(work) - static_cast<size_t>(Work::kCompute)];
  }

  std::atomic<int64_t> task_count = 0;
  tbb::global_control parallelism;
  tbb::task_arena arena;
  const Backend& bare_backend;
  ArenaBackend arena_backend;
  const Workers own_thread;
  const ArenaWorkers arena_workers{arena};
  std::array<ThreadPool, 4> pools;
};

Scheduler::Scheduler(const Backend& backend, int compute_threads)
    : threads_(std::make_unique<Threads>(backend, compute_threads)) {}

// Tasks post to other pools, so none may close before all are idle.
Scheduler::~Scheduler() {
  while (task_count() > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void Scheduler::Post(Work work, std::function<void()> task) {
  ++threads_->task_count;
  threads_->PoolFor(work).Post([&threads = *threads_, work, task = std::move(task)]() mutable {
    // What the task holds is dropped before it stops counting, since that may post another.
    const auto run = [&task] { std::exchange(task, nullptr)(); };
    work == Work::kCompute ? threads.arena.execute(run) : run();
    --threads.task_count;
  });
}

absl::Duration Scheduler::Backlog(Work work) const {
  return absl::FromChrono(threads_->PoolFor(work).Backlog());
}

void Scheduler::ReplaceStuckThreads() {
  for (const Work work : {Work::kRead, Work::kWrite}) threads_->PoolFor(work).AddThreadsIfStuck();
}

const Backend& Scheduler::BackendFor(Work work) const {
  const Backend& bare = threads_->bare_backend;
  return work == Work::kBrief || bare.Blocks() ? bare : threads_->arena_backend;
}

const Workers& Scheduler::WorkersFor(Work work) const {
  if (work == Work::kBrief || threads_->bare_backend.Blocks()) return threads_->own_thread;
  return threads_->arena_workers;
}

int64_t Scheduler::task_count() const { return threads_->task_count; }

int Scheduler::compute_threads() const { return threads_->arena.max_concurrency(); }

absl::Status CatchExceptions(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return Error(ErrorReason::kOutOfResources, "the server is out of memory");
  } catch (const std::exception& exception) {
    return absl::InternalError(exception.what());
  }
}

}  // namespace tensorslice::server
