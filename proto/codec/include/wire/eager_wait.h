#pragma once

#include <sched.h>

#include <chrono>

namespace tensorslice::wire {

// Waking a core that has gone idle takes longer than a small local call does. So while answers keep
// coming at once, a thread looks for the next for a moment before it sleeps, and yields its core to
// any other work meanwhile. One slow answer ends that, so an idle thread never spins.
class EagerWait {
 public:
  // `look` must not block, and `sleep` may. Both, and this function, return a count of events.
  template <typename Look, typename Sleep>
  int operator()(Look look, Sleep sleep) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point end = Clock::now() + kMoment;
    while (was_quick_ && Clock::now() < end) {
      if (const int events = look(); events != 0) return events;
      sched_yield();
    }
    const int events = sleep();
    was_quick_ = Clock::now() < end + kMoment;
    return events;
  }

 private:
  static constexpr std::chrono::microseconds kMoment{100};

  bool was_quick_ = false;
};

}  // namespace tensorslice::wire
