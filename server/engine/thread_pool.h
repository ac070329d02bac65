#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tensorslice::server {

// Threads that take tasks first in, first out, and sleep as soon as there is none. Thread-safe.
class ThreadPool {
 public:
  using Clock = std::chrono::steady_clock;
  using Task = std::function<void()>;

  // Each task is passed to `run`. `name` is for top and perf.
  ThreadPool(const char* name, int threads, std::function<void(Task&)> run);

  // Lets the queue run empty.
  ~ThreadPool();

  void Post(Task task);

  // The longer of what the queue should take, going by recent tasks, and what its head has waited.
  Clock::duration Backlog() const;

 private:
  struct Entry {
    Task task;
    Clock::time_point posted;
  };

  void Work();

  const std::function<void(Task&)> run_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> queue_;
  Clock::duration usual_task_time_{};
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tensorslice::server
