#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace tensorslice::client {

// Says when one call tries again: after delays that double, with jitter, until it has made no
// headway for `window`.
class RetryPolicy {
 public:
  // The first `other_servers` broken connections are followed up at once.
  RetryPolicy(absl::Duration window, int64_t other_servers)
      : window_(window), other_servers_(other_servers) {}

  // For an attempt that failed with `error` after moving `bytes` in all. No value means give up.
  // Only if `has_been_reached` is a server waited for.
  std::optional<absl::Duration> DelayAfter(const absl::Status& error, int64_t bytes,
                                           bool has_been_reached);

 private:
  const absl::Duration window_;
  const int64_t other_servers_;
  int64_t most_bytes_ = -1;
  int64_t failures_ = 0;  // Since the last headway.
  absl::Time first_failure_;
};

}  // namespace tensorslice::client
