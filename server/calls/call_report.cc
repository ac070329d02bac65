#include "absl/strings/str_format.h"
#include "server/call.h"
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

}  // namespace

void ReportCall(const IncomingCall& call, absl::Time start, absl::Status outcome) {
  const auto& [resources, route, peer] = call;
  // The client's clock started first, so its cancellation can come before the deadline here.
  constexpr absl::Duration kClockLead = absl::Milliseconds(20);
  const absl::Time now = absl::Now();
  if (outcome.ok() ? !peer.Cancellation().ok() : absl::IsCancelled(outcome)) {
    outcome = now + kClockLead >= peer.Deadline() ? absl::DeadlineExceededError("")
                                                  : absl::CancelledError();
  }
  const ErrorReason reason = outcome.ok() ? ErrorReason::kUnknown : DetailsOf(outcome).reason;
  resources.metrics.CountCall(&route - Routes().data(), outcome.code(), now - start);
  if (reason == ErrorReason::kOverloaded) ++resources.counts.overloaded;
  if (reason == ErrorReason::kStalled) ++resources.counts.stalled;

  const LogLevel level = LevelOf(outcome, reason);
  if (!resources.log.Wants(level)) return;
  resources.log.Write(level, "call ended",
                      {{"method", route.method},
                       {"code", absl::StatusCodeToString(outcome.code())},
                       {"reason", reason == ErrorReason::kUnknown ? "" : NameOf(reason)},
                       {"error", std::string(outcome.message())},
                       {"seconds", absl::StrFormat("%.6f", absl::ToDoubleSeconds(now - start))},
                       {"peer", peer.Address()},
                       {"request_id", peer.Header("x-request-id")},
                       {"traceparent", peer.Header("traceparent")}});
}

}  // namespace tensorslice::server
