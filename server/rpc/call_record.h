#pragma once

#include <grpcpp/server_context.h>

#include <atomic>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "services.h"

namespace tensorslice::server {

// A call, as gRPC hands it to a service.
struct Arrival {
  Resources& resources;
  grpc::CallbackServerContext& context;
  Method method;
};

// Empty if the call has no such header.
std::string_view HeaderOf(const grpc::ServerContextBase& context, const char* name);

// Who made a call and how it went, for the log and the metrics. The call is live while this is.
class CallRecord {
 public:
  explicit CallRecord(const Arrival& arrival);
  CallRecord(const CallRecord&) = delete;
  CallRecord& operator=(const CallRecord&) = delete;
  ~CallRecord() { --arrival_.resources.counts.live_calls; }

  absl::Status CheckToken() const;

  void SetOutcome(absl::Status outcome) { outcome_ = std::move(outcome); }

  // On any thread.
  void NoteStalledReader() { reader_stalled_ = true; }

  // Once, while the context still exists.
  void Report() const;

 private:
  absl::Status Verdict(absl::Time now) const;

  const Arrival arrival_;
  const absl::Time start_;
  absl::Status outcome_;
  std::atomic<bool> reader_stalled_ = false;
};

}  // namespace tensorslice::server
