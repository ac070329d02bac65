#pragma once

#include <grpcpp/support/status.h>

#include <optional>
#include <string>

#include "conversation.h"
#include "server_set.h"

namespace tensorslice::client {

// The part of a call that every transport shares: reporting progress, heeding stops, and deciding
// whether another attempt follows. Not thread-safe.
class Attempts {
 public:
  // Both references must outlive this object.
  Attempts(ServerSet& servers, Conversation& conversation, CallOptions options);

  Conversation& conversation() const { return conversation_; }
  const CallOptions& options() const { return options_; }
  absl::Time deadline() const { return deadline_; }

  // Returns the value of the authorization header, or an empty text for no header.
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
  // Returns how long to wait after `error`, or no value to give up. The pauses double, with jitter,
  // until the call has moved no new bytes for the client's resume_window. Each other server is
  // first tried at once, and a call waits only if some server has been reached before.
  std::optional<absl::Duration> BackOff(const ErrorDetails& error);

  ServerSet& servers_;
  Conversation& conversation_;
  const CallOptions options_;
  const absl::Time deadline_;
  int64_t most_bytes_moved_ = -1;  // The furthest that any attempt has got.
  int64_t failures_ = 0;           // Counted since `most_bytes_moved_` last grew.
  absl::Time first_failure_;
};

}  // namespace tensorslice::client
