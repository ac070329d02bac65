#pragma once

#include <functional>
#include <list>
#include <optional>
#include <thread>

#include "local_call.h"
#include "transport.h"

namespace tensorslice::client {

// Each call under way has a connection of its own. One thread polls those of asynchronous calls.
class LocalTransport final : public Transport {
 public:
  // `servers` must outlive the transport, and have one local address.
  explicit LocalTransport(ServerSet& servers) : servers_(servers) {}
  ~LocalTransport() override;

  absl::Status Run(Conversation& conversation, const CallOptions& options) override;
  void RunAsync(Conversation& conversation, CallOptions options,
                std::function<void(absl::Status)> done) override ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Pending {
    std::optional<LocalCall> call;
    std::function<void(absl::Status)> done;
  };

  void PollUntilClosed(int doorbell) ABSL_LOCKS_EXCLUDED(mutex_);

  ServerSet& servers_;
  IdleConnections idle_connections_;
  Mutex mutex_;
  std::list<Pending> new_calls_ ABSL_GUARDED_BY(mutex_);
  std::optional<io::File> doorbell_ ABSL_GUARDED_BY(mutex_);  // An eventfd that wakes the poller.
  std::jthread poller_;  // Started by the first asynchronous call.
};

}  // namespace tensorslice::client
