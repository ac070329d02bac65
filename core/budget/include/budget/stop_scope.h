#pragma once

#include <stop_token>
#include <utility>

#include "absl/status/status.h"

namespace tensorslice {

// Names the call that this thread works for. A scope is the one way in which cancellation travels:
// the engine opens a scope for each task, and every wait below it, for a network, a helper or
// another call, ends when the scope's token is stopped.
class StopScope {
 public:
  explicit StopScope(std::stop_token stop) : outer_(std::exchange(current_, std::move(stop))) {}
  StopScope(const StopScope&) = delete;
  StopScope& operator=(const StopScope&) = delete;
  ~StopScope() { current_ = std::move(outer_); }

  // Outside any scope, the token never stops.
  static const std::stop_token& current() { return current_; }

  // Fails once nobody wants the call's result.
  static absl::Status CheckWanted() {
    return current_.stop_requested() ? absl::CancelledError() : absl::OkStatus();
  }

 private:
  static inline thread_local std::stop_token current_;
  std::stop_token outer_;
};

}  // namespace tensorslice
