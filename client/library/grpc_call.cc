#include "grpc_call.h"

#include <cassert>
#include <utility>

#include "absl/time/clock.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::client {

GrpcCall::GrpcCall(ServerSet& servers, Channels& channels, grpc::CompletionQueue& queue,
                   Conversation& conversation, CallOptions options)
    : servers_(servers),
      channels_(channels),
      queue_(queue),
      attempts_(servers, conversation, std::move(options)),
      on_stop_(attempts_.options().stop, [this] { Interrupt(); }),
      on_closing_(servers.closing(), [this] { Interrupt(); }) {}

// A write or a read fails when the call has ended, and Finish then tells how it ended.
void GrpcCall::OnOperationDone(bool ok) {
  assert(!outcome_.has_value());
  if (ok && (awaiting_ == Awaiting::kWrite || awaiting_ == Awaiting::kLastWrite))
    servers_.MarkReached();
  switch (awaiting_) {
    case Awaiting::kPause:
      return Begin();
    case Awaiting::kWrite:
      return ok ? OnWritten() : Read();
    case Awaiting::kLastWrite:
      return Read();
    case Awaiting::kRead:
      if (!ok) return Finish();
      if (absl::Status status = TakeReply(); !status.ok()) return Finish(std::move(status));
      return Read();
    case Awaiting::kFinish:
      return OnFinished();
  }
}

void GrpcCall::Begin() {
  if (absl::Status status = BeginAttempt(); !status.ok()) outcome_ = std::move(status);
}

absl::Status GrpcCall::BeginAttempt() {
  const Conversation& conversation = attempts_.conversation();
  TS_RETURN_IF_ERROR(attempts_.Begin());
  grpc::ClientContext* const context = MakeContext();
  TS_ASSIGN_OR_RETURN(const Conversation::Request request, attempts_.NextRequest());
  grpc::GenericStub& stub = channels_.NextStub(conversation.lane());
  if (conversation.is_unary()) {
    awaiting_ = Awaiting::kFinish;
    const auto call =
        stub.PrepareUnaryCall(context, conversation.method(), request.message, &queue_);
    call->StartCall();
    call->Finish(&reply_, &status_, this);
    return absl::OkStatus();
  }
  // The headers leave with the first message, so starting is not an operation to wait for.
  context->set_initial_metadata_corked(true);
  stream_ = stub.PrepareCall(context, conversation.method(), &queue_);
  stream_->StartCall(nullptr);
  Write(request);
  return absl::OkStatus();
}

grpc::ClientContext* GrpcCall::MakeContext() {
  stream_.reset();
  const MutexLock lock(mutex_);
  grpc::ClientContext& context = context_.emplace();
  if (attempts_.deadline() != absl::InfiniteFuture())
    context.set_deadline(absl::ToChronoTime(attempts_.deadline()));
  const auto add_header = [&context](const char* name, const std::string& value) {
    if (!value.empty()) context.AddMetadata(name, value);
  };
  add_header("authorization", attempts_.Authorization());
  add_header("x-request-id", attempts_.options().request_id);
  add_header("traceparent", attempts_.options().traceparent);
  return &context;
}

void GrpcCall::Write(const Conversation::Request& request) {
  awaiting_ = request.last ? Awaiting::kLastWrite : Awaiting::kWrite;
  if (request.last) {
    stream_->WriteLast(request.message, grpc::WriteOptions(), this);
  } else {
    stream_->Write(request.message, this);
  }
}

void GrpcCall::OnWritten() {
  const absl::StatusOr<Conversation::Request> request = attempts_.NextRequest();
  return request.ok() ? Write(*request) : Finish(request.status());
}

void GrpcCall::Read() {
  awaiting_ = Awaiting::kRead;
  stream_->Read(&reply_, this);
}

absl::Status GrpcCall::TakeReply() {
  absl::Status status = attempts_.OnReply(reply_);
  reply_.Clear();
  return status;
}

void GrpcCall::Finish(absl::Status own_error) {
  if (!own_error.ok()) Interrupt();
  own_error_ = std::move(own_error);
  awaiting_ = Awaiting::kFinish;
  stream_->Finish(&status_, this);
}

void GrpcCall::OnFinished() {
  if (own_error_.ok() && status_.ok() && reply_.Valid()) own_error_ = TakeReply();
  reply_.Clear();
  if (!own_error_.ok()) {
    outcome_ = own_error_;
  } else if (status_.ok()) {
    outcome_ = attempts_.conversation().End();
  } else if (const absl::StatusOr<absl::Duration> pause = attempts_.PauseAfter(status_);
             pause.ok()) {
    Pause(*pause);
  } else {
    outcome_ = pause.status();
  }
}

void GrpcCall::Pause(absl::Duration delay) {
  awaiting_ = Awaiting::kPause;
  const MutexLock lock(mutex_);
  if (!attempts_.CheckNotStopped().ok()) delay = absl::ZeroDuration();
  alarm_.emplace().Set(&queue_, absl::ToChronoTime(absl::Now() + delay), this);
}

void GrpcCall::Interrupt() {
  const MutexLock lock(mutex_);
  if (alarm_) alarm_->Cancel();
  if (context_) context_->TryCancel();
}

}  // namespace tensorslice::client
