#include "server/scheduler.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/task_arena.h>
#include <sched.h>

#include <array>
#include <atomic>
#include <cassert>
#include <exception>
#include <new>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "budget/stop_scope.h"
#include "tensorslice/error.h"
#include "thread_pool.h"

namespace tensorslice::server {
namespace {

constexpr int kStorageThreads = 8;  // There are as many for reads as for writes.
constexpr int kDeviceThreads = 4;   // Enough for transfers and kernels to overlap.
constexpr int kFetchThreads = 32;   // Each waits for all the requests of one call.
constexpr int kSummaryThreads = 4;  // Each leads one long summary.

// Whether this thread does its share of a task that keeps the others busy too.
thread_local bool is_sharing = false;

// On a thread of the arena, execute() is a plain call. On any other it waits for a turn.
class ArenaBackend final : public Backend {
 public:
  ArenaBackend(tbb::task_arena& arena, const Backend& backend) : arena_(arena), backend_(backend) {}

  std::string Describe() const override { return backend_.Describe(); }

  absl::Status Apply(const Transfer& transfer, std::span<const std::byte> source,
                     std::span<std::byte> out) const override {
    return InArena([&] { return backend_.Apply(transfer, source, out); });
  }

  absl::Status Fill(const Progression& progression, ElementRange range,
                    std::span<std::byte> out) const override {
    return InArena([&] { return backend_.Fill(progression, range, out); });
  }

  // A summary's input brings its own threads.
  absl::Status Summarize(const Plan& plan, const SummaryInput& input, ElementRange range,
                         std::span<std::byte> out) const override {
    return backend_.Summarize(plan, input, range, out);
  }

 private:
  absl::Status InArena(absl::FunctionRef<absl::Status()> kernel) const {
    return is_sharing ? kernel() : arena_.execute(kernel);
  }

  tbb::task_arena& arena_;
  const Backend& backend_;
};

// Linux often wakes a thread on its waker's core although another is idle, and takes a millisecond
// or more to correct that. This moves the thread at once, and leaves it as free as it was.
void LeaveCore(int core) {
  cpu_set_t allowed;
  if (core != sched_getcpu() || sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0)
    sched_setaffinity(0, sizeof(allowed), &allowed);
}

// The helpers are threads of the pool for one kind of work. For computing, oneTBB's own workers
// would do, but as they spin between tasks, the system leaves several on one core while another is
// idle.
class PoolWorkers final : public Workers {
 public:
  PoolWorkers(Scheduler& scheduler, Work kind, int size)
      : scheduler_(scheduler), kind_(kind), size_(size) {}

  int size() const override { return size_; }

  absl::Status Share(int count, absl::FunctionRef<absl::Status(int)> work) const override {
    if (count == 1) return DoShare(work, 0);
    const auto crew = std::make_shared<Crew>();
    const absl::Status own = CatchExceptions([&] {
      for (int i = 1; i < count; ++i)
        scheduler_.Post(kind_, [this, crew, work] { Help(*crew, work); });
      std::this_thread::yield();  // A helper that was woken on this core can then leave it.
      return DoShare(work, 0);
    });
    MutexLock lock(crew->mutex);
    crew->is_closed = true;
    while (crew->working > 0) lock.Wait(crew->has_finished);
    crew->outcome.Update(own);
    return crew->outcome;
  }

 private:
  struct Crew {
    const int leaders_core = sched_getcpu();
    const std::stop_token stop = StopScope::current();
    Mutex mutex;
    std::condition_variable has_finished;
    bool is_closed ABSL_GUARDED_BY(mutex) = false;  // From then on, the work is gone.
    int joined ABSL_GUARDED_BY(mutex) = 0;
    int working ABSL_GUARDED_BY(mutex) = 0;
    absl::Status outcome ABSL_GUARDED_BY(mutex);
  };

  void Help(Crew& crew, absl::FunctionRef<absl::Status(int)> work) const {
    if (kind_ == Work::kCompute) LeaveCore(crew.leaders_core);
    const StopScope scope(crew.stop);
    MutexLock lock(crew.mutex);
    if (crew.is_closed) return;
    ++crew.working;
    const int worker = ++crew.joined;
    lock.Unlock();
    const absl::Status status = CatchExceptions([&] { return DoShare(work, worker); });
    lock.Lock();
    crew.outcome.Update(status);
    --crew.working;
    crew.has_finished.notify_one();
  }

  // A share's kernels stay on its thread, and must not wait for the arena, whose threads may all
  // be waiting for the chunk that this one decodes.
  absl::Status DoShare(absl::FunctionRef<absl::Status(int)> work, int worker) const {
    if (kind_ != Work::kCompute) return work(worker);
    thread_local tbb::task_arena alone(1);
    // Shares nest, as when the piece of a result turns out to need the disk.
    const absl::Cleanup done = [was = std::exchange(is_sharing, true)] { is_sharing = was; };
    return alone.execute([&] { return work(worker); });
  }

  Scheduler& scheduler_;
  const Work kind_;
  const int size_;
};

}  // namespace

// The compute threads are ours, and join the arena for each task. oneTBB's own workers spin after a
// task, which between a stream's messages takes the cores that the network needs; here they wake
// only when a kernel splits.
class Scheduler::Threads {
 public:
  Threads(Scheduler& scheduler, const Backend& kernels, int compute_threads, bool fetches)
      : parallelism(tbb::global_control::max_allowed_parallelism, compute_threads + 1),
        arena(compute_threads, /*reserved_for_masters=*/0),
        bare_backend(kernels),
        arena_backend(arena, kernels),
        compute_workers(scheduler, Work::kCompute, compute_threads),
        read_workers(scheduler, Work::kRead, kStorageThreads),
        fetch_workers(scheduler, Work::kFetch, kFetchThreads),
        pools{{{"compute", compute_threads},
               {"read", kStorageThreads},
               {"write", kStorageThreads},
               {"device", kernels.Blocks() ? kDeviceThreads : 0},
               {"fetch", fetches ? kFetchThreads : 0},
               {"summary", kSummaryThreads}}},
        waiters_of_summaries(fetches ? fetch_workers : read_workers) {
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
  const PoolWorkers compute_workers;
  const PoolWorkers read_workers;
  const PoolWorkers fetch_workers;
  std::array<ThreadPool, 6> pools;
  const Workers& waiters_of_summaries;
};

Scheduler::Scheduler(const Backend& backend, int compute_threads, bool fetches)
    : threads_(std::make_unique<Threads>(*this, backend, compute_threads, fetches)) {}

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
  for (const Work work : {Work::kRead, Work::kWrite, Work::kFetch, Work::kSummary})
    threads_->PoolFor(work).AddThreadsIfStuck();
}

const Backend& Scheduler::BackendFor(Work work) const {
  const Backend& bare = threads_->bare_backend;
  return work == Work::kBrief || bare.Blocks() ? bare : threads_->arena_backend;
}

const Workers& Scheduler::WorkersFor(Work work) const {
  if (work == Work::kBrief || (threads_->bare_backend.Blocks() && work != Work::kSummary))
    return threads_->own_thread;
  return threads_->compute_workers;
}

const Workers& Scheduler::WaitersFor(Work work) const {
  if (work == Work::kSummary) return threads_->waiters_of_summaries;
  if (work == Work::kRead) return threads_->read_workers;
  return work == Work::kFetch ? threads_->fetch_workers : threads_->own_thread;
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
