#include "striped_read.h"

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "absl/time/clock.h"

namespace tensorslice::client {

StripedRead::StripedRead(const BatchConversation& first, int max_stripes, CallOptions options,
                         absl::Time start)
    : first_progress_(first.progress()),
      options_(std::move(options)),
      deadline_(start + options_.timeout) {
  const int64_t end = first_progress_.to_receive;
  int64_t begin = first_progress_.received;
  const auto count =
      static_cast<int>(std::clamp<int64_t>((end - begin) / kMinStripeBytes, 1, max_stripes));
  for (int lane = 0; lane < count; ++lane) {
    const int64_t bytes = (end - begin) / (count - lane);
    stripes_.push_back(first.Stripe(lane, begin, begin + bytes));
    begin += bytes;
  }
}

absl::Status StripedRead::Run(Transport& transport) {
  const auto fetch = [&](size_t stripe) {
    NoteEnd(transport.Run(*stripes_[stripe], OptionsOf(stripe)));
  };
  {
    std::vector<std::jthread> others;
    for (size_t stripe = 1; stripe < stripes_.size(); ++stripe) others.emplace_back(fetch, stripe);
    fetch(0);
  }
  ReportProgress();
  const MutexLock lock(mutex_);
  return outcome_;
}

void StripedRead::RunAsync(Transport& transport, const std::function<void(absl::Status)>& done) {
  for (size_t stripe = 0; stripe < stripes_.size(); ++stripe) {
    transport.RunAsync(*stripes_[stripe], OptionsOf(stripe),
                       [this, done](const absl::Status& status) {
                         const std::optional<absl::Status> outcome = NoteEnd(status);
                         if (!outcome) return;
                         ReportProgress();
                         done(*outcome);
                       });
  }
}

// The caller's callback runs only for the first stripe, which is on the thread that the caller
// expects.
CallOptions StripedRead::OptionsOf(size_t stripe) {
  CallOptions options = options_;
  options.timeout = deadline_ - absl::Now();
  options.stop = stop_.get_token();
  options.on_progress =
      [this, stripe, seen = stripes_[stripe]->progress().received](const Progress& now) mutable {
        received_bytes_ += now.received - std::exchange(seen, now.received);
        if (stripe == 0) ReportProgress();
      };
  return options;
}

std::optional<absl::Status> StripedRead::NoteEnd(const absl::Status& status) {
  const MutexLock lock(mutex_);
  outcome_.Update(status);
  if (!status.ok()) stop_.request_stop();
  return ++ended_stripes_ == stripes_.size() ? std::optional(outcome_) : std::nullopt;
}

void StripedRead::ReportProgress() const {
  if (!options_.on_progress) return;
  Progress progress = first_progress_;
  progress.received += received_bytes_;
  options_.on_progress(progress);
}

}  // namespace tensorslice::client
