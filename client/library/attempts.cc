#include "attempts.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/status.h"

namespace tensorslice::client {
namespace {

// gRPC would abort on a value that is not printable. The value is left out of the error, because it
// may be a token.
absl::Status CheckHeader(const char* name, const std::string& value) {
  constexpr size_t kMaxBytes = 4096;
  if (value.size() <= kMaxBytes && std::ranges::all_of(value, absl::ascii_isprint))
    return absl::OkStatus();
  return Error(ErrorReason::kMalformedMessage,
               "the header %s takes up to %d printable ASCII characters", name, kMaxBytes);
}

// gRPC reports a failed connection under several codes, but never with details. A refusal of the
// server's has details, even if its reason is too new to be known here.
bool IsBrokenConnection(const grpc::Status& status) {
  constexpr std::array kCodes = {grpc::UNAVAILABLE, grpc::CANCELLED, grpc::UNKNOWN, grpc::INTERNAL};
  return status.error_details().empty() && std::ranges::count(kCodes, status.error_code()) > 0;
}

}  // namespace

Attempts::Attempts(ServerSet& servers, Conversation& conversation, CallOptions options)
    : servers_(servers),
      conversation_(conversation),
      options_(std::move(options)),
      deadline_(absl::Now() + options_.timeout) {}

std::string Attempts::Authorization() const {
  const std::string& token = servers_.options().token;
  return token.empty() ? "" : "Bearer " + token;
}

absl::Status Attempts::Begin() {
  TS_RETURN_IF_ERROR(servers_.status());
  TS_RETURN_IF_ERROR(conversation_.Begin());
  TS_RETURN_IF_ERROR(CheckHeader("authorization", servers_.options().token));
  TS_RETURN_IF_ERROR(CheckHeader("x-request-id", options_.request_id));
  return CheckHeader("traceparent", options_.traceparent);
}

absl::StatusOr<Conversation::Request> Attempts::NextRequest() {
  TS_ASSIGN_OR_RETURN(Conversation::Request request, conversation_.NextRequest());
  TS_RETURN_IF_ERROR(ReportProgress());
  return request;
}

absl::Status Attempts::OnReply(const grpc::ByteBuffer& reply) {
  servers_.MarkReached();
  TS_RETURN_IF_ERROR(conversation_.OnReply(reply));
  return ReportProgress();
}

// Checks for a stop after the callback, so that a caller who sees something wrong in it can still
// hold back the message that would complete an upload.
absl::Status Attempts::ReportProgress() {
  if (options_.on_progress) options_.on_progress(conversation_.progress());
  return CheckNotStopped();
}

absl::Status Attempts::CheckNotStopped() const {
  if (!options_.stop.stop_requested() && !servers_.closing().stop_requested())
    return absl::OkStatus();
  return absl::CancelledError("the call was cancelled");
}

absl::StatusOr<absl::Duration> Attempts::PauseAfter(const grpc::Status& failure) {
  TS_RETURN_IF_ERROR(CheckNotStopped());
  absl::Status error = wire::FromGrpc(failure);
  if (conversation_.AdaptToError(error)) return absl::ZeroDuration();
  if (!failure.error_details().empty()) servers_.MarkReached();
  const bool broken = IsBrokenConnection(failure);
  if (broken) error = WithContext(error, "no answer from " + servers_.description());
  const ErrorDetails details = DetailsOf(error);
  if (broken ? !conversation_.is_repeatable()
             : !details.retry_delay && details.reason != ErrorReason::kOverloaded)
    return error;
  const std::optional<absl::Duration> delay = BackOff(details);
  if (!delay) return error;
  if (absl::Now() + *delay < deadline_) return *delay;
  return absl::DeadlineExceededError(
      absl::StrFormat("the timeout leaves no time to try again: %s", error.message()));
}

std::optional<absl::Duration> Attempts::BackOff(const ErrorDetails& error) {
  constexpr absl::Duration kFirstBackoff = absl::Milliseconds(20);
  constexpr int64_t kMaxDoublings = 6;

  const absl::Time now = absl::Now();
  const int64_t moved = conversation_.progress().sent + conversation_.progress().received;
  if (moved > most_bytes_moved_) {
    most_bytes_moved_ = moved;
    failures_ = 0;
    first_failure_ = now;
  }
  const absl::Duration left = servers_.options().resume_window - (now - first_failure_);
  const absl::Duration asked =
      error.retry_delay ? absl::FromChrono(*error.retry_delay) : absl::ZeroDuration();
  if (left <= asked) return std::nullopt;

  const int64_t doublings = ++failures_ - std::ssize(servers_.addresses());
  if (!error.retry_delay && doublings < 0) return absl::ZeroDuration();
  if (!servers_.has_been_reached()) return std::nullopt;
  const int64_t factor = int64_t{1} << std::clamp<int64_t>(doublings, 0, kMaxDoublings);
  return std::min(left, asked + kFirstBackoff * factor * absl::Uniform(absl::BitGen(), 0.5, 1.0));
}

}  // namespace tensorslice::client
