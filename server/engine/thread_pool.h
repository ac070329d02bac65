#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <list>
#include <vector>

#include "tensorslice/internal/mutex.h"

namespace tensorslice::server {

// Threads that take tasks first in, first out, and sleep as soon as there is none. The last to fall
// asleep is woken first, since its stack and its allocator's memory are still cached. Thread-safe.
class ThreadPool {
 public:
  using Clock = std::chrono::steady_clock;

  // `name` is for top and perf.
  ThreadPool(const char* name, int threads);

  // Lets the queue run empty.
  ~ThreadPool();

  void Post(std::function<void()> task);

  // Returns the longer of what the queue should take, going by recent tasks, and what its head has
  // waited.
  Clock::duration Backlog() const;

  // If tasks wait and none has started of late, adds threads that last until the queue is empty, up
  // to eight times the usual number.
  void AddThreadsIfStuck();

 private:
  struct Entry {
    std::function<void()> task;
    Clock::time_point posted;
  };

  // A thread without an alarm never sleeps: it ends once the queue is empty.
  void AddThread(std::condition_variable* alarm) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunTasks(std::condition_variable* alarm);

  const char* const name_;
  const int usual_threads_;
  mutable Mutex mutex_;
  std::vector<std::condition_variable> alarms_;  // One for each of the usual threads.
  std::vector<std::condition_variable*> sleepers_ ABSL_GUARDED_BY(mutex_);
  std::deque<Entry> queue_ ABSL_GUARDED_BY(mutex_);
  Clock::duration usual_task_time_ ABSL_GUARDED_BY(mutex_){};
  Clock::time_point last_start_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::list<std::future<void>> threads_ ABSL_GUARDED_BY(mutex_);  // Destroying one joins it.
};

}  // namespace tensorslice::server
