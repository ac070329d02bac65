#include "server/scheduler.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>

#include <atomic>
#include <exception>
#include <new>
#include <thread>
#include <utility>

#include "tensorslice/error.h"
#include "thread_pool.h"

namespace tensorslice::server {
namespace {

constexpr int kIoThreads = 8;
constexpr int kDeviceThreads = 4;  // Enough for transfers and kernels to overlap.

// On a thread of the arena, execute() is a plain call. On an I/O thread it waits for a turn.
class ArenaBackend final : public Backend {
 public:
  ArenaBackend(tbb::task_arena& arena, const Backend& backend) : arena_(arena), backend_(backend) {}

  std::string Describe() const override { return backend_.Describe(); }

  absl::Status Copy(const StridedCopy& copy, std::span<const std::byte> source,
                    std::span<std::byte> out) const override {
    return arena_.execute([&] { return backend_.Copy(copy, source, out); });
  }

  absl::Status Fill(const Progression& progression, ElementRange range,
                    std::span<std::byte> out) const override {
    return arena_.execute([&] { return backend_.Fill(progression, range, out); });
  }

 private:
  tbb::task_arena& arena_;
  const Backend& backend_;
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
        compute("compute", compute_threads,
                [this](ThreadPool::Task& task) { arena.execute([&] { Run(task); }); }),
        io("io", kIoThreads, [this](ThreadPool::Task& task) { Run(task); }),
        device("device", kernels.Blocks() ? kDeviceThreads : 0,
               [this](ThreadPool::Task& task) { Run(task); }) {
    arena.initialize();
  }

  ThreadPool& Get(Pool pool) {
    if (pool == Pool::kCompute) return compute;
    return pool == Pool::kIo ? io : device;
  }

  // Drops what the task holds before it stops counting, since that may post another.
  void Run(ThreadPool::Task& task) {
    std::exchange(task, nullptr)();
    --task_count;
  }

  std::atomic<int64_t> task_count = 0;
  tbb::global_control parallelism;
  tbb::task_arena arena;
  const Backend& bare_backend;
  ArenaBackend arena_backend;
  ThreadPool compute;
  ThreadPool io;
  ThreadPool device;
};

Scheduler::Scheduler(const Backend& backend, int compute_threads)
    : threads_(std::make_unique<Threads>(backend, compute_threads)) {}

// Tasks post to other pools, so none may close before all are idle.
Scheduler::~Scheduler() {
  while (task_count() > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void Scheduler::Post(Pool pool, std::function<void()> task) {
  ++threads_->task_count;
  threads_->Get(pool).Post(std::move(task));
}

absl::Duration Scheduler::Backlog(Pool pool) const {
  return absl::FromChrono(threads_->Get(pool).Backlog());
}

int64_t Scheduler::task_count() const { return threads_->task_count; }

const Backend& Scheduler::backend() const {
  return bare_backend().Blocks() ? bare_backend() : threads_->arena_backend;
}

const Backend& Scheduler::bare_backend() const { return threads_->bare_backend; }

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
