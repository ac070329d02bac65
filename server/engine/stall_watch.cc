#include "server/stall_watch.h"

#include <utility>

namespace tensorslice::server {

StallWatch::Timer::Timer(StallWatch& watch, std::function<void()> on_stall)
    : watch_(watch), on_stall_(std::move(on_stall)) {
  const MutexLock lock(watch_.mutex_);
  place_ = watch_.timers_.insert(watch_.timers_.end(), this);
}

StallWatch::Timer::~Timer() {
  const MutexLock lock(watch_.mutex_);
  watch_.timers_.erase(place_);
}

void StallWatch::Tick() {
  const MutexLock lock(mutex_);
  for (Timer* timer : timers_) {
    int64_t ticks = timer->ticks_;
    if (ticks == Timer::kStopped) continue;
    const bool stalled = ticks >= patience_;
    // If the exchange fails, that wait has just ended.
    if (timer->ticks_.compare_exchange_strong(ticks, stalled ? Timer::kStopped : ticks + 1) &&
        stalled) {
      timer->on_stall_();
    }
  }
}

}  // namespace tensorslice::server
