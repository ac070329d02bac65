#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "load/driver.h"
#include "load/options.h"
#include "load/report.h"
#include "tensorslice/client.h"
#include "tensorslice/internal/mutex.h"
#include "workload.h"

namespace tensorslice::load {

struct WeightedWorkload {
  Workload workload;
  double weight = 1;
};

// Sends a mix of workloads over the connections in turn, and checks a sample of the answers. The
// checks run on a thread of their own, so that they delay no answer.
class Traffic final : public Target {
 public:
  // `control` has a client for each server, for calls that are not part of the load. `control` and
  // `options` must outlive this object.
  Traffic(const Options& options, std::vector<WeightedWorkload> mix,
          std::span<const Client> control, std::stop_token stop);

  // Opens every connection, and has every server validate a request of each workload.
  absl::Status Connect(const CallOptions& call_options) const;

  void Send(int64_t number, uint64_t seed, std::function<void(const Answer&)> done) override;

  // Waits for the checks of the answers so far, and sums up all checks since the start.
  Checks AwaitChecks() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Request;

  size_t PickWorkload(Random& random) const;

  // Decides whether to check the answer to a request, and if so counts the check as open.
  bool ClaimCheck(size_t workload, Random& random) ABSL_LOCKS_EXCLUDED(mutex_);
  static Receiver ReceiverFor(Request& request);

  // The body of `checker_`. Returns once `closing` has stopped and no answer is waiting.
  void CheckAnswers(const std::stop_token& closing) ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns how the answer is wrong, or an empty string if it is right. Fails if the right answer
  // cannot be had.
  absl::StatusOr<std::string> FindMismatch(const Request& request) const;

  const Options& options_;
  const CallOptions call_options_;
  const std::vector<WeightedWorkload> mix_;
  const std::span<const Client> control_;
  std::vector<double> weight_up_to_;  // The running sum of the mix's weights.

  // For each workload, its requests so far. A warm-up counts, so a replay goes on where that ended.
  std::vector<std::atomic<int64_t>> turns_;

  Mutex mutex_;
  std::condition_variable changed_;  // Signals a change of `to_check_` or `open_checks_`.
  // For each workload, whether one of its answers has been chosen for a check.
  std::vector<bool> sampled_ ABSL_GUARDED_BY(mutex_);

  // Counts the chosen answers that are in flight, waiting or being checked.
  int64_t open_checks_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<std::shared_ptr<const Request>> to_check_ ABSL_GUARDED_BY(mutex_);
  Checks checks_ ABSL_GUARDED_BY(mutex_);

  std::jthread checker_;
  std::vector<Client> connections_;  // Connection i leads to server i modulo their count.
};

}  // namespace tensorslice::load
