// Carries a conversation over gRPC:
//
//   begin -> write ... write -> read ... read -> finish -> done
//     ^                                             |
//     +------------------ pause <-------------------+   (overload, or a broken connection)
//
// A unary call goes from begin to finish in one operation, at half the cost.
//
// One operation is outstanding at a time, tagged with the call, and whoever polls the completion
// queue passes its outcome to Proceed. A blocking call polls a queue of its own, which saves a
// change of thread; asynchronous calls share one.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include "conversation.h"
#include "retry_policy.h"
#include "route.h"

namespace tensorslice::client {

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
  absl::Status BeginAttempt();
  absl::Status MakeContext();
  absl::StatusOr<Conversation::Request> NextRequest();
  void Write(const Conversation::Request& request);
  void OnWritten();
  void Read();
  absl::Status TakeReply();
  void Finish(absl::Status own_error = absl::OkStatus());
  void OnFinished();
  void OnFailure();
  void Pause(absl::Duration delay);
  absl::Status ReportProgress();
  absl::Status CheckNotStopped() const;
  void Interrupt();

  Route& route_;
  grpc::CompletionQueue& queue_;
  Conversation& conversation_;
  const CallOptions options_;
  const absl::Time deadline_;
  RetryPolicy retries_;

  Awaiting awaiting_ = Awaiting::kPause;
  std::mutex mutex_;  // Of the next two, since an interruption comes from any thread.
  std::optional<grpc::Alarm> alarm_;
  std::optional<grpc::ClientContext> context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;  // Lives in the context's memory.
  grpc::ByteBuffer reply_;
  grpc::Status status_;
  absl::Status own_error_;  // Why this side gave up, if it did.
  std::optional<absl::Status> outcome_;

  std::stop_callback<std::function<void()>> on_stop_;
  std::stop_callback<std::function<void()>> on_closing_;
};

}  // namespace tensorslice::client
