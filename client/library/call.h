// Carries a conversation over gRPC:
//
//   begin -> write ... write -> read ... read -> finish -> done
//     ^                                             |
//     +------------------ pause <-------------------+   (a broken download)
//
// One operation is outstanding at a time, tagged with the call, and whoever polls the completion
// queue passes its outcome to Proceed. A blocking call polls a queue of its own, which saves a
// change of thread; asynchronous calls share one.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/generic/generic_stub.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "conversation.h"

namespace tensorslice::client {

// What a client's calls share.
struct Route {
  std::string address;
  ClientOptions options;
  grpc::GenericStub stub;
  std::stop_source closing;  // Cancels every call.
};

class Call {
 public:
  // The references must outlive the call.
  Call(Route& route, grpc::CompletionQueue& queue, Conversation& conversation, CallOptions options);

  // Exactly one of these starts the call: on this thread, or on the one that polls the queue.
  void Start() { Begin(); }
  void StartFromQueue() { Pause(absl::ZeroDuration()); }

  void Proceed(bool ok);

  // Set once the call is over and has nothing outstanding.
  const std::optional<absl::Status>& outcome() const { return outcome_; }

 private:
  enum class Awaiting : uint8_t { kPause, kWrite, kLastWrite, kRead, kFinish };

  void Begin();
  void Write();
  void Read();
  void OnReply();
  void Finish();
  void OnFinished();
  void Pause(absl::Duration delay);
  void Abort(absl::Status error);
  absl::Status ReportProgress();
  absl::Status CheckNotStopped() const;
  std::optional<absl::Duration> DelayBeforeResuming();
  void CancelAttempt();

  Route& route_;
  grpc::CompletionQueue& queue_;
  Conversation& conversation_;
  const CallOptions options_;
  const absl::Time deadline_;

  Awaiting awaiting_ = Awaiting::kPause;
  std::mutex context_mutex_;  // Cancellation comes from any thread.
  std::unique_ptr<grpc::ClientContext> context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;  // Lives in the context's memory.
  std::optional<grpc::Alarm> alarm_;
  grpc::ByteBuffer reply_;
  grpc::Status status_;
  absl::Status own_error_;  // Why this side gave up, if it did.
  std::optional<absl::Status> outcome_;

  int64_t received_at_break_ = -1;
  absl::Time broke_at_;

  std::stop_callback<std::function<void()>> on_stop_;
  std::stop_callback<std::function<void()>> on_closing_;
};

}  // namespace tensorslice::client
