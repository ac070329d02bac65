#pragma once

#include <stop_token>
#include <utility>

namespace tensorslice::server {

// Names the call that this thread works for, so that waits for the network end with that call. They
// lie deep within parsers and look-ups, which know nothing of calls.
class StopScope {
 public:
  explicit StopScope(std::stop_token stop) : outer_(std::exchange(current_, std::move(stop))) {}
  StopScope(const StopScope&) = delete;
  StopScope& operator=(const StopScope&) = delete;
  ~StopScope() { current_ = std::move(outer_); }

  // Outside any scope, it never stops.
  static const std::stop_token& current() { return current_; }

 private:
  static inline thread_local std::stop_token current_;
  std::stop_token outer_;
};

}  // namespace tensorslice::server
