#pragma once

#include <poll.h>

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "attempts.h"
#include "local_connection.h"

namespace tensorslice::client {

// Carries a conversation over the local transport, and never waits. Its driver polls for wanted()
// until wake_time(), and calls Advance, until there is an outcome.
//
// One thread at a time may use a LocalCall. Only the stop tokens reach it from other threads.
class LocalCall {
 public:
  // The three references must outlive the call.
  LocalCall(ServerSet& servers, IdleConnections& idle_connections, Conversation& conversation,
            CallOptions options);

  // `events` are those that poll(2) has reported, or none.
  void Advance(int events);

  pollfd wanted() const;
  absl::Time wake_time() const { return wake_time_; }
  const std::optional<absl::Status>& outcome() const { return outcome_; }

 private:
  // An error from one of these ends the call. The failure of an attempt goes to OnFailure instead.
  absl::Status Proceed(int events);
  absl::Status BeginAttempt();
  void QueueCall();
  absl::Status QueueNextRequest();
  absl::Status ReceiveFrames();
  absl::Status OnFrame(wire::FrameKind kind, const grpc::ByteBuffer& body);
  absl::Status OnFailure(const grpc::Status& failure);
  absl::Status OnBroken(const absl::Status& cause);

  // Returns the connection that the call had before.
  std::unique_ptr<LocalConnection> SwapConnection(std::unique_ptr<LocalConnection> connection)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Wakes the driver by ending the connection. Thread-safe.
  void Interrupt() ABSL_LOCKS_EXCLUDED(mutex_);

  ServerSet& servers_;
  IdleConnections& idle_connections_;
  Attempts attempts_;
  std::unique_ptr<LocalConnection> connection_;  // Null between attempts.
  bool has_more_requests_ = false;
  absl::Time next_attempt_ = absl::InfinitePast();
  absl::Time last_heard_;
  absl::Time wake_time_ = absl::InfinitePast();
  std::optional<absl::Status> outcome_;

  Mutex mutex_;
  int socket_to_interrupt_ ABSL_GUARDED_BY(mutex_) = -1;

  // Declared last, because the callbacks may run as soon as they are constructed.
  std::stop_callback<std::function<void()>> on_stop_;
  std::stop_callback<std::function<void()>> on_closing_;
};

}  // namespace tensorslice::client
