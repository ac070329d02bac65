#include "server/scheduler.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#include "tensorslice/error.h"

namespace tensorslice::server {
namespace {

constexpr int kIoThreads = 8;

// For top and perf. oneTBB's workers would inherit the name of whichever thread started them.
void NameThreadOnce(const char* name) {
  thread_local bool named = false;
  if (!std::exchange(named, true)) pthread_setname_np(pthread_self(), name);
}

// First in, first out. The destructor lets the queue run empty.
class IoPool {
 public:
  IoPool() {
    for (int i = 0; i < kIoThreads; ++i) threads_.emplace_back([this] { Work(); });
  }

  ~IoPool() {
    for (int i = 0; i < kIoThreads; ++i) Post(nullptr);
  }

  // An empty task ends the thread that takes it.
  void Post(std::function<void()> task) {
    {
      const std::lock_guard lock(mutex_);
      queue_.push_back(std::move(task));
    }
    posted_.notify_one();
  }

 private:
  void Work() {
    NameThreadOnce("io");
    while (const std::function<void()> task = Take()) task();
  }

  std::function<void()> Take() {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return !queue_.empty(); });
    std::function<void()> task = std::move(queue_.front());
    queue_.pop_front();
    return task;
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> queue_;
  std::vector<std::jthread> threads_;
};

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

// Counts tasks, because an arena cannot wait for those that were enqueued.
class TaskCounter {
 public:
  void Add() {
    const std::lock_guard lock(mutex_);
    ++count_;
  }

  void Remove() {
    const std::lock_guard lock(mutex_);
    if (--count_ == 0) idle_.notify_all();
  }

  void WaitForNone() {
    std::unique_lock lock(mutex_);
    idle_.wait(lock, [this] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable idle_;
  int64_t count_ = 0;
};

// Drops what the task holds before it stops counting. oneTBB calls only const functors.
struct CountedTask {
  void operator()() const {
    NameThreadOnce("compute");
    std::exchange(task, nullptr)();
    counter->Remove();
  }

  mutable std::function<void()> task;
  TaskCounter* counter;
};

}  // namespace

class Scheduler::Threads {
 public:
  // oneTBB leaves one thread's worth of room for a caller that joins the arena. Here work is only
  // enqueued, so the arena reserves no slot and the limit is one higher.
  Threads(const Backend& kernels, int compute_threads)
      : parallelism(tbb::global_control::max_allowed_parallelism, compute_threads + 1),
        arena(compute_threads, /*reserved_for_masters=*/0),
        backend(arena, kernels) {
    arena.initialize();
  }

  TaskCounter tasks;
  tbb::global_control parallelism;
  tbb::task_arena arena;
  ArenaBackend backend;
  IoPool io;
};

int Scheduler::AllowedCores() { return tbb::info::default_concurrency(); }

Scheduler::Scheduler(const Backend& backend, int compute_threads)
    : threads_(std::make_unique<Threads>(backend, compute_threads)) {}

Scheduler::~Scheduler() { threads_->tasks.WaitForNone(); }

void Scheduler::Post(Pool pool, std::function<void()> task) {
  threads_->tasks.Add();
  CountedTask counted{std::move(task), &threads_->tasks};
  if (pool == Pool::kCompute) {
    threads_->arena.enqueue(std::move(counted));
  } else {
    threads_->io.Post(std::move(counted));
  }
}

const Backend& Scheduler::backend() const { return threads_->backend; }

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
