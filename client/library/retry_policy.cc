#include "retry_policy.h"

#include <algorithm>
#include <utility>

#include "absl/random/random.h"
#include "absl/time/clock.h"
#include "tensorslice/error.h"

namespace tensorslice::client {

std::optional<absl::Duration> RetryPolicy::DelayAfter(const absl::Status& error, int64_t bytes,
                                                      bool has_been_reached) {
  constexpr absl::Duration kFirstBackoff = absl::Milliseconds(20);
  constexpr int64_t kMaxDoublings = 6;

  const absl::Time now = absl::Now();
  if (bytes > most_bytes_) {
    most_bytes_ = bytes;
    failures_ = 0;
    first_failure_ = now;
  }
  const absl::Duration left = window_ - (now - first_failure_);
  const auto hint = DetailsOf(error).retry_delay;
  const absl::Duration asked = hint ? absl::FromChrono(*hint) : absl::ZeroDuration();
  if (left <= asked) return std::nullopt;

  const int64_t earlier_failures = failures_++;
  if (!hint && earlier_failures < other_servers_) return absl::ZeroDuration();
  if (!has_been_reached) return std::nullopt;
  const int64_t doublings =
      std::clamp<int64_t>(earlier_failures - other_servers_, 0, kMaxDoublings);
  const absl::Duration backoff =
      kFirstBackoff * (int64_t{1} << doublings) * absl::Uniform(absl::BitGen(), 0.5, 1.0);
  return std::min(left, backoff + asked);
}

}  // namespace tensorslice::client
