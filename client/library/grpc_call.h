// Carries a conversation over gRPC:
//
//   begin -> write ... write -> read ... read -> finish -> done
//     ^                                             |
//     +------------------ pause <-------------------+   (overload, or a broken connection)
//
// A unary call goes from begin to finish in one operation, at half the cost.
//
// One operation is outstanding at a time, tagged with the call, and whoever polls the completion
// queue passes its outcome to OnOperationDone.
#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "attempts.h"
#include "channels.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::client {

// One thread at a time may use a GrpcCall. Only the stop tokens reach it from other threads.
class GrpcCall {
 public:
  // The references must outlive the call.
  GrpcCall(ServerSet& servers, Channels& channels, grpc::CompletionQueue& queue,
           Conversation& conversation, CallOptions options);

  // Exactly one of these must be called. Start begins the first attempt on this thread, and
  // StartFromQueue leaves that to the thread that polls the queue.
  void Start() { Begin(); }
  void StartFromQueue() { Pause(absl::ZeroDuration()); }

  // Takes the result of the outstanding operation from the queue, and then either starts the next
  // operation or sets the outcome.
  void OnOperationDone(bool ok);

  // Has a value once the call is over. Nothing is outstanding then, so the call may be
  // destroyed.
  const std::optional<absl::Status>& outcome() const { return outcome_; }

 private:
  enum class Awaiting : uint8_t { kPause, kWrite, kLastWrite, kRead, kFinish };

  void Begin();
  absl::Status BeginAttempt();

  // Replaces the last attempt's context, and returns the new one, which lasts until the next
  // attempt.
  grpc::ClientContext* MakeContext() ABSL_LOCKS_EXCLUDED(mutex_);

  void Write(const Conversation::Request& request);
  void OnWritten();
  void Read();
  absl::Status TakeReply();

  // Asks gRPC for the stream's status. If `own_error` is not OK, the stream is cancelled first, and
  // that error becomes the outcome.
  void Finish(absl::Status own_error = absl::OkStatus());
  void OnFinished();
  void Pause(absl::Duration delay) ABSL_LOCKS_EXCLUDED(mutex_);

  // Cancels the pause or the attempt that is under way. Thread-safe.
  void Interrupt() ABSL_LOCKS_EXCLUDED(mutex_);

  ServerSet& servers_;
  Channels& channels_;
  grpc::CompletionQueue& queue_;
  Attempts attempts_;

  Awaiting awaiting_ = Awaiting::kPause;

  // Interrupt may cancel the alarm and the context from another thread while they are replaced.
  Mutex mutex_;
  std::optional<grpc::Alarm> alarm_ ABSL_GUARDED_BY(mutex_);
  std::optional<grpc::ClientContext> context_ ABSL_GUARDED_BY(mutex_);

  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;  // Lives in the context's memory.
  grpc::ByteBuffer reply_;
  grpc::Status status_;
  absl::Status own_error_;  // Why this side gave up, if it did.
  std::optional<absl::Status> outcome_;

  // Declared last, because the callbacks may run as soon as they are constructed.
  std::stop_callback<std::function<void()>> on_stop_;
  std::stop_callback<std::function<void()>> on_closing_;
};

}  // namespace tensorslice::client
