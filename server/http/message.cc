#include "http/message.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_split.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/percent_coding.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

int HttpStatusOf(const absl::Status& error) {
  using enum absl::StatusCode;
  switch (error.code()) {
    case kInvalidArgument:
    case kOutOfRange:
      return 400;
    case kUnauthenticated:
      return 401;
    case kPermissionDenied:
      return 403;
    case kNotFound:
      return 404;
    case kFailedPrecondition:
    case kAborted:
      return 409;
    case kResourceExhausted:
      return DetailsOf(error).reason == ErrorReason::kLimitExceeded ? 422 : 503;
    case kUnavailable:
    case kCancelled:
      return 503;
    case kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

}  // namespace

absl::StatusOr<HttpTarget> HttpTarget::Parse(std::string_view text) {
  using Halves = std::pair<std::string, std::string>;
  const std::string whole(text);
  const Halves halves = absl::StrSplit(whole, absl::MaxSplits('?', 1));
  HttpTarget target{PercentDecoded(halves.first)};
  for (const auto parameter : absl::StrSplit(halves.second, '&', absl::SkipEmpty())) {
    const Halves pair = absl::StrSplit(parameter, absl::MaxSplits('=', 1));
    if (!target.parameters.emplace(FormDecoded(pair.first), FormDecoded(pair.second)).second)
      return Error(ErrorReason::kMalformedMessage, "%s is given twice", Quote(pair.first));
  }
  return target;
}

HttpReply HttpReply::Of(std::string content_type, std::string body, int status) {
  return {{status, {{"Content-Type", std::move(content_type)}}, std::ssize(body)}, std::move(body)};
}

HttpReply HttpReply::OfError(const absl::Status& error, std::optional<int> status) {
  constexpr size_t kMaxTextBytes = 4096;
  const ErrorDetails details = DetailsOf(error);
  nlohmann::json body = {{"code", absl::StatusCodeToString(error.code())},
                         {"reason", NameOf(details.reason)},
                         {"message", Escape(std::string(error.message()), kMaxTextBytes)}};
  if (details.index) body["index"] = *details.index;
  if (details.axis) body["axis"] = *details.axis;
  if (details.entry) body["entry"] = *details.entry;
  HttpReply reply =
      Of("application/json", body.dump() + '\n', status.value_or(HttpStatusOf(error)));
  reply.head.Add("Cache-Control", "no-store");
  if (absl::IsUnauthenticated(error)) reply.head.Add("WWW-Authenticate", "Bearer");
  if (details.retry_delay) {
    const auto seconds = std::chrono::ceil<std::chrono::seconds>(*details.retry_delay);
    reply.head.Add("Retry-After", std::to_string(seconds.count()));
  }
  return reply;
}

}  // namespace tensorslice::server
