#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

#include "absl/time/time.h"

namespace tensorslice::server {

// Starts a thread that does `chore` after each pause of `period`, until it is destroyed.
inline std::jthread Periodically(absl::Duration period, std::function<void()> chore) {
  return std::jthread([period, chore = std::move(chore)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    while (!stopped.wait_for(lock, stop, absl::ToChronoMilliseconds(period),
                             [&] { return stop.stop_requested(); })) {
      chore();
    }
  });
}

}  // namespace tensorslice::server
