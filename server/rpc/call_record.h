#pragma once

#include <grpcpp/server_context.h>

#include <atomic>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "services.h"

namespace tensorslice::server {

// A call, as gRPC hands it to a service. Whoever serves it must say what access it needs.
struct IncomingCall {
  IncomingCall(Resources& shared, grpc::CallbackServerContext* grpc_context, Method called,
               Access needed)
      : resources(shared), context(*grpc_context), method(called), access(needed) {}

  Resources& resources;
  grpc::CallbackServerContext& context;
  Method method;
  Access access;
};

// Fails unless the server needs no token, or the call's allows `access`.
absl::Status CheckToken(const Resources& resources, const grpc::ServerContextBase& context,
                        Access access);

// Records who made a call and how it went, for the log and the metrics. The call is live while this
// is.
class CallRecord {
 public:
  explicit CallRecord(const IncomingCall& call);
  CallRecord(const CallRecord&) = delete;
  CallRecord& operator=(const CallRecord&) = delete;
  ~CallRecord() { --call_.resources.counts.live_calls; }

  void SetOutcome(absl::Status outcome) { outcome_ = std::move(outcome); }

  // It may be called on any thread.
  void NoteStalledReader() { reader_stalled_ = true; }

  // Call it once, while the context still exists.
  void Report() const;

 private:
  absl::Status OutcomeForClient(absl::Time now) const;

  const IncomingCall call_;
  const absl::Time start_;
  absl::Status outcome_;
  std::atomic<bool> reader_stalled_ = false;
};

}  // namespace tensorslice::server
