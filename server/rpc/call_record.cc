#include "call_record.h"

#include <string>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "tensorslice/error.h"

namespace tensorslice::server {
namespace {

// What can come in floods, and has a metric, is logged only on request.
LogLevel LevelOf(const absl::Status& verdict, ErrorReason reason) {
  if (verdict.ok() || absl::IsCancelled(verdict) || reason == ErrorReason::kOverloaded) {
    return LogLevel::kDebug;
  }
  if (absl::IsInternal(verdict) || absl::IsDataLoss(verdict) ||
      reason == ErrorReason::kOutOfResources || reason == ErrorReason::kDiskFull) {
    return LogLevel::kError;
  }
  if (absl::IsUnauthenticated(verdict) || reason == ErrorReason::kReadOnlyToken ||
      reason == ErrorReason::kStalled) {
    return LogLevel::kWarning;
  }
  return absl::IsDeadlineExceeded(verdict) ? LogLevel::kDebug : LogLevel::kInfo;
}

}  // namespace

std::string_view HeaderOf(const grpc::ServerContextBase& context, const char* name) {
  const auto& headers = context.client_metadata();
  const auto found = headers.find(name);
  return found == headers.end() ? "" : std::string_view(found->second.data(), found->second.size());
}

CallRecord::CallRecord(const Arrival& arrival) : arrival_(arrival), start_(absl::Now()) {
  ++arrival_.resources.counts.live_calls;
}

absl::Status CallRecord::CheckToken() const {
  const auto& [resources, context, method] = arrival_;
  if (resources.tokens == nullptr) return absl::OkStatus();
  const bool writes = method == Method::kUpload || method == Method::kDeleteTensor;
  return resources.tokens->Check(HeaderOf(context, "authorization"),
                                 writes ? Access::kWrite : Access::kRead);
}

// What the client saw, as far as the server can tell.
absl::Status CallRecord::Verdict(absl::Time now) const {
  if (reader_stalled_) {
    return Error(ErrorReason::kStalled, "the client took no reply for --stall-timeout");
  }
  const bool cut_short =
      outcome_.ok() ? arrival_.context.IsCancelled() : absl::IsCancelled(outcome_);
  if (!cut_short) return outcome_;
  // The client's clock started first, so its cancellation can come before the deadline here.
  constexpr absl::Duration kClockLead = absl::Milliseconds(20);
  return now + kClockLead >= absl::FromChrono(arrival_.context.deadline())
             ? absl::DeadlineExceededError("")
             : absl::CancelledError();
}

void CallRecord::Report() const {
  const auto& [resources, context, method] = arrival_;
  const absl::Time now = absl::Now();
  const absl::Status verdict = Verdict(now);
  const ErrorReason reason = verdict.ok() ? ErrorReason::kUnknown : DetailsOf(verdict).reason;
  resources.metrics.CountCall(method, verdict.code(), now - start_);
  if (reason == ErrorReason::kOverloaded) ++resources.counts.overloaded;
  if (reason == ErrorReason::kStalled) ++resources.counts.stalled;

  const LogLevel level = LevelOf(verdict, reason);
  if (!resources.log.Wants(level)) return;
  resources.log.Write(level, "call ended",
                      {{"method", NameOf(method)},
                       {"code", absl::StatusCodeToString(verdict.code())},
                       {"reason", reason == ErrorReason::kUnknown ? "" : NameOf(reason)},
                       {"error", std::string(verdict.message())},
                       {"seconds", absl::StrFormat("%.6f", absl::ToDoubleSeconds(now - start_))},
                       {"peer", context.peer()},
                       {"request_id", HeaderOf(context, "x-request-id")},
                       {"traceparent", HeaderOf(context, "traceparent")}});
}

}  // namespace tensorslice::server
