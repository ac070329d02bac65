#include "call_record.h"

#include <string>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "tensorslice/error.h"

namespace tensorslice::server {
namespace {

// What can come in floods, and has a metric, is logged only on request.
LogLevel LevelOf(const absl::Status& outcome, ErrorReason reason) {
  if (outcome.ok() || absl::IsCancelled(outcome) || reason == ErrorReason::kOverloaded) {
    return LogLevel::kDebug;
  }
  if (absl::IsInternal(outcome) || absl::IsDataLoss(outcome) ||
      reason == ErrorReason::kOutOfResources || reason == ErrorReason::kDiskFull) {
    return LogLevel::kError;
  }
  if (absl::IsUnauthenticated(outcome) || reason == ErrorReason::kReadOnlyToken ||
      reason == ErrorReason::kStalled) {
    return LogLevel::kWarning;
  }
  return absl::IsDeadlineExceeded(outcome) ? LogLevel::kDebug : LogLevel::kInfo;
}

// Returns an empty text if the call has no such header.
std::string_view HeaderOf(const grpc::ServerContextBase& context, const char* name) {
  const auto& headers = context.client_metadata();
  const auto found = headers.find(name);
  return found == headers.end() ? "" : std::string_view(found->second.data(), found->second.size());
}

}  // namespace

absl::Status CheckToken(const Resources& resources, const grpc::ServerContextBase& context,
                        Access access) {
  const Tokens* tokens = resources.credentials.tokens();
  return tokens == nullptr ? absl::OkStatus()
                           : tokens->Check(HeaderOf(context, "authorization"), access);
}

CallRecord::CallRecord(const IncomingCall& call) : call_(call), start_(absl::Now()) {
  ++call_.resources.counts.live_calls;
}

// Returns what the client saw, as far as the server can tell.
absl::Status CallRecord::OutcomeForClient(absl::Time now) const {
  if (reader_stalled_) {
    return Error(ErrorReason::kStalled, "the client took no reply for --stall-timeout");
  }
  const bool cut_short = outcome_.ok() ? call_.context.IsCancelled() : absl::IsCancelled(outcome_);
  if (!cut_short) return outcome_;
  // The client's clock started first, so its cancellation can come before the deadline here.
  constexpr absl::Duration kClockLead = absl::Milliseconds(20);
  return now + kClockLead >= absl::FromChrono(call_.context.deadline())
             ? absl::DeadlineExceededError("")
             : absl::CancelledError();
}

void CallRecord::Report() const {
  const auto& [resources, context, method, access] = call_;
  const absl::Time now = absl::Now();
  const absl::Status outcome = OutcomeForClient(now);
  const ErrorReason reason = outcome.ok() ? ErrorReason::kUnknown : DetailsOf(outcome).reason;
  resources.metrics.CountCall(method, outcome.code(), now - start_);
  if (reason == ErrorReason::kOverloaded) ++resources.counts.overloaded;
  if (reason == ErrorReason::kStalled) ++resources.counts.stalled;

  const LogLevel level = LevelOf(outcome, reason);
  if (!resources.log.Wants(level)) return;
  resources.log.Write(level, "call ended",
                      {{"method", NameOf(method)},
                       {"code", absl::StatusCodeToString(outcome.code())},
                       {"reason", reason == ErrorReason::kUnknown ? "" : NameOf(reason)},
                       {"error", std::string(outcome.message())},
                       {"seconds", absl::StrFormat("%.6f", absl::ToDoubleSeconds(now - start_))},
                       {"peer", context.peer()},
                       {"request_id", HeaderOf(context, "x-request-id")},
                       {"traceparent", HeaderOf(context, "traceparent")}});
}

}  // namespace tensorslice::server
