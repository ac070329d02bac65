#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "load/driver.h"
#include "load/options.h"
#include "load/report.h"
#include "tensorslice/client.h"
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
  // `control` has a client for each server, for calls that are not part of the load. It and
  // `options` must outlive this.
  Traffic(const Options& options, std::vector<WeightedWorkload> mix,
          std::span<const Client> control, std::stop_token stop);

  // Opens every connection, and has every server validate a request of each workload.
  absl::Status Connect(const CallOptions& call_options) const;

  void Send(int64_t number, uint64_t seed, std::function<void(const Answer&)> done) override;

  // Waits for the checks of the answers so far, and sums up all checks since the start.
  Checks AwaitChecks();

 private:
  struct Request;

  size_t PickWorkload(Random& random) const;
  bool ClaimCheck(size_t workload, Random& random);
  static Receiver ReceiverFor(Request& request);
  void CheckAnswers(const std::stop_token& closing);

  // Empty if the answer is right. Fails if there is no telling.
  absl::StatusOr<std::string> FaultOf(const Request& request) const;

  const Options& options_;
  const CallOptions call_options_;
  const std::vector<WeightedWorkload> mix_;
  const std::span<const Client> control_;
  std::vector<double> weight_up_to_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<bool> sampled_;  // For each workload.
  int64_t open_checks_ = 0;    // In flight, waiting or being checked.
  std::deque<std::shared_ptr<const Request>> to_check_;
  Checks checks_;

  std::jthread checker_;
  std::vector<Client> connections_;  // The servers take turns.
};

}  // namespace tensorslice::load
