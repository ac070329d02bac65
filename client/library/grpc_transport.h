#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <thread>
#include <unordered_map>

#include "grpc_call.h"
#include "tensorslice/internal/mutex.h"
#include "transport.h"

namespace tensorslice::client {

// A blocking call polls a completion queue of its own, which saves a change of thread. Asynchronous
// calls share one.
class GrpcTransport final : public Transport {
 public:
  // `servers` must outlive the transport.
  explicit GrpcTransport(ServerSet& servers) : servers_(servers), channels_(servers) {}
  ~GrpcTransport() override;

  absl::Status Run(Conversation& conversation, const CallOptions& options) override;
  void RunAsync(Conversation& conversation, CallOptions options,
                std::function<void(absl::Status)> done) override ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Pending {
    std::unique_ptr<GrpcCall> call;
    std::function<void(absl::Status)> done;
  };

  // The body of `poller_`, which drives asynchronous calls until the queue is shut down.
  void Poll();

  // Runs the `done` callback of a call that is over, and destroys the call.
  void CompleteAndRemove(GrpcCall& call) ABSL_LOCKS_EXCLUDED(mutex_);

  ServerSet& servers_;
  Channels channels_;
  grpc::CompletionQueue queue_;

  Mutex mutex_;
  std::condition_variable call_removed_;
  std::unordered_map<GrpcCall*, Pending> pending_ ABSL_GUARDED_BY(mutex_);
  std::thread poller_ ABSL_GUARDED_BY(mutex_);  // Started by the first asynchronous call.
};

}  // namespace tensorslice::client
