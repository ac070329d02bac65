#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace tensorslice::client {

// Decides when one call tries again. The delays double, with jitter, until the call has moved no
// new bytes for `window`.
class RetryPolicy {
 public:
  // `other_servers` is how many servers there are besides the first. That many failures are retried
  // at once, unless the server asked for a delay.
  RetryPolicy(absl::Duration window, int64_t other_servers)
      : window_(window), other_servers_(other_servers) {}

  // Returns how long to wait after an attempt that failed with `error`, or no value to give up.
  // `bytes` is how much the call has moved so far. The call waits only if some server
  // `has_been_reached` before.
  std::optional<absl::Duration> DelayAfter(const absl::Status& error, int64_t bytes,
                                           bool has_been_reached);

 private:
  const absl::Duration window_;
  const int64_t other_servers_;
  int64_t most_bytes_ = -1;  // The furthest that any attempt has got.
  int64_t failures_ = 0;     // Counted since `most_bytes_` last grew.
  absl::Time first_failure_;
};

}  // namespace tensorslice::client
