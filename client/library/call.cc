#include "call.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/status.h"

namespace tensorslice::client {
namespace {

// Adds a header unless `value` is empty. The value is checked here because gRPC would abort on one
// that is not printable, and is left out of the error because it may be a token.
absl::Status AddHeader(grpc::ClientContext& context, const char* name, const char* prefix,
                       const std::string& value) {
  constexpr size_t kMaxBytes = 4096;
  if (value.empty()) return absl::OkStatus();
  if (value.size() > kMaxBytes || !std::ranges::all_of(value, absl::ascii_isprint)) {
    return Error(ErrorReason::kMalformedMessage,
                 "the header %s takes up to %d printable ASCII characters", name, kMaxBytes);
  }
  context.AddMetadata(name, prefix + value);
  return absl::OkStatus();
}

// gRPC reports a failed connection under several codes, but never with details. A refusal of the
// server's has details, even if its reason is too new to be known here.
bool IsBrokenConnection(const grpc::Status& status) {
  constexpr std::array kCodes = {grpc::UNAVAILABLE, grpc::CANCELLED, grpc::UNKNOWN, grpc::INTERNAL};
  return status.error_details().empty() && std::ranges::count(kCodes, status.error_code()) > 0;
}

}  // namespace

Call::Call(ServerSet& servers, grpc::CompletionQueue& queue, Conversation& conversation,
           CallOptions options)
    : servers_(servers),
      queue_(queue),
      conversation_(conversation),
      options_(std::move(options)),
      deadline_(absl::Now() + options_.timeout),
      retries_(servers.options().resume_window, static_cast<int64_t>(servers.server_count()) - 1),
      on_stop_(options_.stop, [this] { Interrupt(); }),
      on_closing_(servers.closing(), [this] { Interrupt(); }) {}

// A write or a read fails when the call has ended, and Finish then tells how it ended.
void Call::OnOperationDone(bool ok) {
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

void Call::Begin() {
  if (absl::Status status = BeginAttempt(); !status.ok()) outcome_ = std::move(status);
}

absl::Status Call::BeginAttempt() {
  TS_RETURN_IF_ERROR(servers_.status());
  TS_RETURN_IF_ERROR(conversation_.Begin());
  TS_ASSIGN_OR_RETURN(grpc::ClientContext* const context, MakeContext());
  TS_ASSIGN_OR_RETURN(const Conversation::Request request, NextRequest());
  grpc::GenericStub& stub = servers_.NextStub();
  if (conversation_.is_unary()) {
    awaiting_ = Awaiting::kFinish;
    const auto call =
        stub.PrepareUnaryCall(context, conversation_.method(), request.message, &queue_);
    call->StartCall();
    call->Finish(&reply_, &status_, this);
    return absl::OkStatus();
  }
  // The headers leave with the first message, so starting is not an operation to wait for.
  context->set_initial_metadata_corked(true);
  stream_ = stub.PrepareCall(context, conversation_.method(), &queue_);
  stream_->StartCall(nullptr);
  Write(request);
  return absl::OkStatus();
}

absl::StatusOr<grpc::ClientContext*> Call::MakeContext() {
  stream_.reset();
  const MutexLock lock(mutex_);
  grpc::ClientContext& context = context_.emplace();
  if (deadline_ != absl::InfiniteFuture()) context.set_deadline(absl::ToChronoTime(deadline_));
  TS_RETURN_IF_ERROR(AddHeader(context, "authorization", "Bearer ", servers_.options().token));
  TS_RETURN_IF_ERROR(AddHeader(context, "x-request-id", "", options_.request_id));
  TS_RETURN_IF_ERROR(AddHeader(context, "traceparent", "", options_.traceparent));
  return &context;
}

absl::StatusOr<Conversation::Request> Call::NextRequest() {
  TS_ASSIGN_OR_RETURN(Conversation::Request request, conversation_.NextRequest());
  TS_RETURN_IF_ERROR(ReportProgress());
  return request;
}

void Call::Write(const Conversation::Request& request) {
  awaiting_ = request.last ? Awaiting::kLastWrite : Awaiting::kWrite;
  if (request.last) {
    stream_->WriteLast(request.message, grpc::WriteOptions(), this);
  } else {
    stream_->Write(request.message, this);
  }
}

void Call::OnWritten() {
  const absl::StatusOr<Conversation::Request> request = NextRequest();
  return request.ok() ? Write(*request) : Finish(request.status());
}

void Call::Read() {
  awaiting_ = Awaiting::kRead;
  stream_->Read(&reply_, this);
}

absl::Status Call::TakeReply() {
  servers_.MarkReached();
  const absl::Status status = conversation_.OnReply(reply_);
  reply_.Clear();
  return status.ok() ? ReportProgress() : status;
}

void Call::Finish(absl::Status own_error) {
  if (!own_error.ok()) Interrupt();
  own_error_ = std::move(own_error);
  awaiting_ = Awaiting::kFinish;
  stream_->Finish(&status_, this);
}

void Call::OnFinished() {
  if (own_error_.ok() && !status_.ok()) own_error_ = CheckNotStopped();
  if (own_error_.ok() && status_.ok() && reply_.Valid()) own_error_ = TakeReply();
  reply_.Clear();
  if (!own_error_.ok()) {
    outcome_ = own_error_;
  } else if (status_.ok()) {
    outcome_ = conversation_.End();
  } else {
    OnFailure();
  }
}

void Call::OnFailure() {
  absl::Status error = wire::FromGrpc(status_);
  if (conversation_.AdaptToError(error)) return Begin();
  if (!status_.error_details().empty()) servers_.MarkReached();
  const bool broken = IsBrokenConnection(status_);
  if (broken) error = WithContext(error, "no answer from " + servers_.description());
  const ErrorDetails details = DetailsOf(error);
  std::optional<absl::Duration> delay;
  if (broken ? conversation_.is_repeatable()
             : details.retry_delay || details.reason == ErrorReason::kOverloaded) {
    const Progress& progress = conversation_.progress();
    delay =
        retries_.DelayAfter(error, progress.sent + progress.received, servers_.has_been_reached());
  }
  if (delay && absl::Now() + *delay < deadline_) return Pause(*delay);
  outcome_ = !delay ? error
                    : absl::DeadlineExceededError(absl::StrFormat(
                          "the timeout leaves no time to try again: %s", error.message()));
}

void Call::Pause(absl::Duration delay) {
  awaiting_ = Awaiting::kPause;
  const MutexLock lock(mutex_);
  if (!CheckNotStopped().ok()) delay = absl::ZeroDuration();
  alarm_.emplace().Set(&queue_, absl::ToChronoTime(absl::Now() + delay), this);
}

// Checks for a stop after the callback, so that a caller who sees something wrong in it can still
// hold back the message that would complete an upload.
absl::Status Call::ReportProgress() {
  if (options_.on_progress) options_.on_progress(conversation_.progress());
  return CheckNotStopped();
}

absl::Status Call::CheckNotStopped() const {
  if (!options_.stop.stop_requested() && !servers_.closing().stop_requested())
    return absl::OkStatus();
  return absl::CancelledError("the call was cancelled");
}

void Call::Interrupt() {
  const MutexLock lock(mutex_);
  if (alarm_) alarm_->Cancel();
  if (context_) context_->TryCancel();
}

}  // namespace tensorslice::client
