// std::mutex with Abseil's annotations, so that clang can check which lock guards what. absl::Mutex
// would do, but Debian builds it with a deadlock detector that is slow and that a library must not
// turn off for its host.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "absl/base/thread_annotations.h"

namespace tensorslice {

class ABSL_LOCKABLE Mutex {
 private:
  friend class MutexLock;
  std::mutex mutex_;
};

// Holds a Mutex until it is destroyed, except between Unlock and Lock.
class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex.mutex_) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() = default;

  void Unlock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { lock_.lock(); }

  // These release the mutex while they wait, and may return early, so call them in a loop.
  // There is no predicate, because clang could not see that the lock is held within one.
  void Wait(std::condition_variable& condition) { condition.wait(lock_); }
  void WaitUntil(std::condition_variable& condition, std::chrono::steady_clock::time_point time) {
    condition.wait_until(lock_, time);
  }

 private:
  std::unique_lock<std::mutex> lock_;
};

}  // namespace tensorslice
