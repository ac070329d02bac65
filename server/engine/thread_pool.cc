#include "thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <system_error>
#include <utility>

namespace tensorslice::server {

ThreadPool::ThreadPool(const char* name, int threads) : name_(name), usual_threads_(threads) {
  const MutexLock lock(mutex_);
  for (int i = 0; i < threads; ++i) AddThread(/*is_temporary=*/false);
}

ThreadPool::~ThreadPool() {
  const MutexLock lock(mutex_);
  closing_ = true;
  changed_.notify_all();
}

void ThreadPool::Post(std::function<void()> task) {
  MutexLock lock(mutex_);
  queue_.push_back({std::move(task), Clock::now()});
  lock.Unlock();
  changed_.notify_one();
}

ThreadPool::Clock::duration ThreadPool::Backlog() const {
  const MutexLock lock(mutex_);
  if (queue_.empty()) return {};
  return std::max(usual_task_time_ * std::ssize(queue_) / usual_threads_,
                  Clock::now() - queue_.front().posted);
}

void ThreadPool::AddThreadsIfStuck() {
  using std::chrono_literals::operator""ms;
  const MutexLock lock(mutex_);
  threads_.remove_if(
      [](const auto& thread) { return thread.wait_for(0ms) == std::future_status::ready; });
  if (queue_.empty() || Clock::now() - std::max(last_start_, queue_.front().posted) < 50ms) return;
  try {
    for (int i = 0; i < usual_threads_ && std::ssize(threads_) < 8 * usual_threads_; ++i)
      AddThread(/*is_temporary=*/true);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next call tries again.
  }
}

void ThreadPool::AddThread(bool is_temporary) {
  threads_.push_back(
      std::async(std::launch::async, [this, is_temporary] { RunTasks(is_temporary); }));
}

void ThreadPool::RunTasks(bool is_temporary) {
  constexpr int kTasksAveraged = 16;
  pthread_setname_np(pthread_self(), name_);
  MutexLock lock(mutex_);
  while (true) {
    while (queue_.empty() && !closing_ && !is_temporary) lock.Wait(changed_);
    if (queue_.empty()) return;
    std::function<void()> task = std::move(queue_.front().task);
    queue_.pop_front();
    const Clock::time_point start = last_start_ = Clock::now();
    lock.Unlock();
    std::exchange(task, nullptr)();
    lock.Lock();
    usual_task_time_ += (Clock::now() - start - usual_task_time_) / kTasksAveraged;
  }
}

}  // namespace tensorslice::server
