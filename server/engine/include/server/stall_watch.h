// Notices calls that have waited too long for their client: gRPC puts no limit on a read or a
// write.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>

#include "tensorslice/internal/mutex.h"

namespace tensorslice::server {

// The watch counts ticks instead of reading a clock, so a wait costs two atomic writes, and a pause
// of the whole process is blamed on no client. Thread-safe.
class StallWatch {
 public:
  // Times one wait after another.
  class Timer {
   public:
    // `on_stall` runs within Tick, and the timer's destructor waits for it.
    Timer(StallWatch& watch, std::function<void()> on_stall);
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer();

    void Start() { ticks_ = 0; }

    // Returns false if it is too late, and `on_stall` is called for this wait.
    bool Stop() { return ticks_.exchange(kStopped) != kStopped; }

   private:
    friend StallWatch;
    static constexpr int64_t kStopped = -1;

    StallWatch& watch_;
    const std::function<void()> on_stall_;
    std::atomic<int64_t> ticks_ = kStopped;
    std::list<Timer*>::iterator place_;
  };

  // A wait is a stall once it has seen more than `patience` ticks.
  explicit StallWatch(int64_t patience) : patience_(patience) {}

  void Tick();

 private:
  const int64_t patience_;
  Mutex mutex_;
  std::list<Timer*> timers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice::server
