#pragma once

#include <grpcpp/support/status.h>

#include <optional>
#include <string>

#include "conversation.h"
#include "retry_policy.h"
#include "server_set.h"

namespace tensorslice::client {

// The part of a call that every transport shares: it reports progress, heeds stops, and decides
// whether another attempt follows. One thread at a time may use it.
class Attempts {
 public:
  // Both references must outlive it.
  Attempts(ServerSet& servers, Conversation& conversation, CallOptions options);

  Conversation& conversation() const { return conversation_; }
  const CallOptions& options() const { return options_; }
  absl::Time deadline() const { return deadline_; }

  // Returns the value of that header, or an empty text for none.
  std::string Authorization() const;

  // An error from one of these ends the call with that error.
  absl::Status Begin();
  absl::StatusOr<Conversation::Request> NextRequest();
  absl::Status OnReply(const grpc::ByteBuffer& reply);
  absl::Status ReportProgress();
  absl::Status CheckNotStopped() const;

  // Takes the status that an attempt failed with. Returns how long to wait before the next, or else
  // the call's error.
  absl::StatusOr<absl::Duration> PauseAfter(const grpc::Status& failure);

 private:
  ServerSet& servers_;
  Conversation& conversation_;
  const CallOptions options_;
  const absl::Time deadline_;
  RetryPolicy retries_;
};

}  // namespace tensorslice::client
