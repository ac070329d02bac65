#include "thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

namespace tensorslice::server {

ThreadPool::ThreadPool(const char* name, int threads, std::function<void(Task&)> run)
    : run_(std::move(run)) {
  for (int i = 0; i < threads; ++i) {
    pthread_setname_np(threads_.emplace_back([this] { Work(); }).native_handle(), name);
  }
}

ThreadPool::~ThreadPool() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  changed_.notify_all();
}

void ThreadPool::Post(Task task) {
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back({std::move(task), Clock::now()});
  }
  changed_.notify_one();
}

ThreadPool::Clock::duration ThreadPool::Backlog() const {
  const std::lock_guard lock(mutex_);
  if (queue_.empty()) return {};
  return std::max(usual_task_time_ * std::ssize(queue_) / std::ssize(threads_),
                  Clock::now() - queue_.front().posted);
}

void ThreadPool::Work() {
  constexpr int kTasksAveraged = 16;
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return closing_ || !queue_.empty(); });
    if (queue_.empty()) return;
    Task task = std::move(queue_.front().task);
    queue_.pop_front();
    lock.unlock();
    const Clock::time_point start = Clock::now();
    run_(task);
    task = nullptr;
    const Clock::duration took = Clock::now() - start;
    lock.lock();
    usual_task_time_ += (took - usual_task_time_) / kTasksAveraged;
  }
}

}  // namespace tensorslice::server
