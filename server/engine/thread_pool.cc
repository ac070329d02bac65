#include "thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <system_error>
#include <utility>

namespace tensorslice::server {

ThreadPool::ThreadPool(const char* name, int threads)
    : name_(name), usual_threads_(threads), alarms_(threads) {
  const MutexLock lock(mutex_);
  sleepers_.reserve(threads);
  for (std::condition_variable& alarm : alarms_) AddThread(&alarm);
}

ThreadPool::~ThreadPool() {
  const MutexLock lock(mutex_);
  closing_ = true;
  for (std::condition_variable& alarm : alarms_) alarm.notify_one();
}

void ThreadPool::Post(std::function<void()> task) {
  MutexLock lock(mutex_);
  queue_.push_back({std::move(task), Clock::now()});
  if (sleepers_.empty()) return;
  std::condition_variable* const alarm = sleepers_.back();
  sleepers_.pop_back();
  lock.Unlock();
  alarm->notify_one();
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
      AddThread(/*alarm=*/nullptr);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next call tries again.
  }
}

void ThreadPool::AddThread(std::condition_variable* alarm) {
  threads_.push_back(std::async(std::launch::async, [this, alarm] { RunTasks(alarm); }));
}

void ThreadPool::RunTasks(std::condition_variable* alarm) {
  constexpr int kTasksAveraged = 16;
  pthread_setname_np(pthread_self(), name_);
  MutexLock lock(mutex_);
  while (true) {
    while (queue_.empty() && !closing_ && alarm != nullptr) {
      sleepers_.push_back(alarm);
      lock.Wait(*alarm);
      std::erase(sleepers_, alarm);  // It may have woken unasked.
    }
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
