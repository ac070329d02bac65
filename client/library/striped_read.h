#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <stop_token>

#include "batch_conversation.h"
#include "tensorslice/internal/mutex.h"
#include "transport.h"

namespace tensorslice::client {

// Fetches the rest of a large read over several connections at once. A first conversation has
// fetched its start, and so has pinned the versions and opened the sink.
class StripedRead {
 public:
  // The first conversation fetches this much, and no stripe much less.
  static constexpr int64_t kMinStripeBytes = int64_t{4} << 20U;

  // `first` must outlive the read, and have bytes left. The whole call began at `start`.
  StripedRead(const BatchConversation& first, int max_stripes, CallOptions options,
              absl::Time start);

  // Call one of these, once. The first error ends all stripes.
  absl::Status Run(Transport& transport);
  void RunAsync(Transport& transport, const std::function<void(absl::Status)>& done);

 private:
  CallOptions OptionsOf(size_t stripe);

  // Returns the outcome of the whole read once every stripe has reported its own.
  std::optional<absl::Status> NoteEnd(const absl::Status& status) ABSL_LOCKS_EXCLUDED(mutex_);
  void ReportProgress() const;

  const Progress first_progress_;
  const CallOptions options_;
  const absl::Time deadline_;
  std::vector<std::unique_ptr<BatchConversation>> stripes_;
  std::atomic<int64_t> received_bytes_ = 0;

  Mutex mutex_;
  size_t ended_stripes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status outcome_ ABSL_GUARDED_BY(mutex_);

  std::stop_source stop_;
  std::stop_callback<std::function<void()>> pass_on_stop_{options_.stop,
                                                          [this] { stop_.request_stop(); }};
};

}  // namespace tensorslice::client
