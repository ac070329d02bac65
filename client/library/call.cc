#include "call.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "tensorslice/internal/text.h"
#include "wire/status.h"

namespace tensorslice::client {
namespace {

// A pause cannot be interrupted, so the longest one bounds how late a cancellation is noticed.
constexpr absl::Duration kShortestPause = absl::Milliseconds(10);
constexpr absl::Duration kLongestPause = absl::Milliseconds(200);

// Whether the connection failed, as opposed to the server refusing. gRPC reports that under several
// codes, but never with a reason of ours.
bool IsBrokenConnection(const absl::Status& error) {
  return DetailsOf(error).reason == ErrorReason::kUnknown &&
         (absl::IsUnavailable(error) || absl::IsCancelled(error) || absl::IsUnknown(error) ||
          absl::IsInternal(error));
}

}  // namespace

Call::Call(Route& route, grpc::CompletionQueue& queue, Conversation& conversation,
           CallOptions options)
    : route_(route),
      queue_(queue),
      conversation_(conversation),
      options_(std::move(options)),
      deadline_(absl::Now() + options_.timeout),
      on_stop_(options_.stop, [this] { CancelAttempt(); }),
      on_closing_(route.closing.get_token(), [this] { CancelAttempt(); }) {}

// A write or a read fails when the call has ended; Finish then tells how.
void Call::Proceed(bool ok) {
  switch (awaiting_) {
    case Awaiting::kPause:
      return Begin();
    case Awaiting::kWrite:
      return ok ? Write() : Read();
    case Awaiting::kLastWrite:
      return Read();
    case Awaiting::kRead:
      return ok ? OnReply() : Finish();
    case Awaiting::kFinish:
      return OnFinished();
  }
}

void Call::Begin() {
  if (absl::Status status = conversation_.Begin(); !status.ok()) {
    outcome_ = std::move(status);
    return;
  }
  stream_.reset();
  {
    const std::lock_guard lock(context_mutex_);
    context_ = std::make_unique<grpc::ClientContext>();
  }
  if (deadline_ != absl::InfiniteFuture()) context_->set_deadline(absl::ToChronoTime(deadline_));
  // The headers leave with the first message, so starting is not an operation to wait for.
  context_->set_initial_metadata_corked(true);
  stream_ = route_.stub.PrepareCall(context_.get(), conversation_.method(), &queue_);
  stream_->StartCall(nullptr);
  Write();
}

void Call::Write() {
  const absl::StatusOr<Conversation::Request> request = conversation_.NextRequest();
  if (absl::Status status = request.ok() ? ReportProgress() : request.status(); !status.ok()) {
    return Abort(std::move(status));
  }
  awaiting_ = request->last ? Awaiting::kLastWrite : Awaiting::kWrite;
  if (request->last) {
    stream_->WriteLast(request->message, grpc::WriteOptions(), this);
  } else {
    stream_->Write(request->message, this);
  }
}

void Call::Read() {
  awaiting_ = Awaiting::kRead;
  stream_->Read(&reply_, this);
}

void Call::OnReply() {
  absl::Status status = conversation_.OnReply(reply_);
  reply_.Clear();
  if (status.ok()) status = ReportProgress();
  return status.ok() ? Read() : Abort(std::move(status));
}

void Call::Abort(absl::Status error) {
  CancelAttempt();
  if (awaiting_ == Awaiting::kPause) {  // Nothing was sent, so there is nothing to finish.
    outcome_ = std::move(error);
    return;
  }
  own_error_ = std::move(error);
  Finish();
}

void Call::Finish() {
  awaiting_ = Awaiting::kFinish;
  stream_->Finish(&status_, this);
}

void Call::OnFinished() {
  if (own_error_.ok() && !status_.ok()) own_error_ = CheckNotStopped();
  if (!own_error_.ok()) {
    outcome_ = own_error_;
  } else if (status_.ok()) {
    outcome_ = conversation_.End();
  } else if (const absl::Status error = wire::FromGrpc(status_); !IsBrokenConnection(error)) {
    outcome_ = error;
  } else if (const std::optional<absl::Duration> delay = DelayBeforeResuming()) {
    Pause(*delay);
  } else {
    outcome_ = WithContext(error, "no answer from " + Quote(route_.address));
  }
}

std::optional<absl::Duration> Call::DelayBeforeResuming() {
  if (!conversation_.CanResume()) return std::nullopt;
  const absl::Time now = absl::Now();
  const int64_t received = conversation_.progress().received;
  if (std::exchange(received_at_break_, received) != received) broke_at_ = now;
  const absl::Duration broken_for = now - broke_at_;
  if (broken_for >= route_.options.resume_window) return std::nullopt;
  return std::clamp(broken_for, kShortestPause, kLongestPause);
}

void Call::Pause(absl::Duration delay) {
  awaiting_ = Awaiting::kPause;
  alarm_.emplace().Set(&queue_, absl::ToChronoTime(absl::Now() + delay), this);
}

// Checks for a stop after the callback, so that a caller who sees something wrong in it can still
// hold back the message that would complete an upload.
absl::Status Call::ReportProgress() {
  if (options_.on_progress) options_.on_progress(conversation_.progress());
  return CheckNotStopped();
}

absl::Status Call::CheckNotStopped() const {
  if (!options_.stop.stop_requested() && !route_.closing.stop_requested()) return absl::OkStatus();
  return absl::CancelledError("the call was cancelled");
}

void Call::CancelAttempt() {
  const std::lock_guard lock(context_mutex_);
  if (context_) context_->TryCancel();
}

}  // namespace tensorslice::client
