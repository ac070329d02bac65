#include "wire/status.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "codec/standard.pb.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"
#include "wire/message.h"

namespace tensorslice::wire {
namespace {

// The text travels twice, once percent-encoded, within 8 KiB of trailers.
constexpr size_t kMaxTextBytes = 1000;

constexpr const char* kErrorInfoUrl = "type.googleapis.com/google.rpc.ErrorInfo";
constexpr const char* kRetryInfoUrl = "type.googleapis.com/google.rpc.RetryInfo";
constexpr const char* kDomain = "tensorslice";

// The details that travel in an ErrorInfo's metadata, with their keys there.
constexpr auto kPositions =
    std::to_array<std::pair<const char*, std::optional<int64_t> ErrorDetails::*>>({
        {"operation", &ErrorDetails::operation},
        {"source", &ErrorDetails::source},
        {"index", &ErrorDetails::index},
        {"axis", &ErrorDetails::axis},
        {"entry", &ErrorDetails::entry},
    });

void SetPosition(RpcErrorInfo& info, const char* key, std::optional<int64_t> position) {
  if (!position) return;
  RpcMetadataEntry& entry = *info.add_metadata();
  entry.set_key(key);
  entry.set_value(std::to_string(*position));
}

std::optional<int64_t> GetPosition(const RpcErrorInfo& info, const char* key) {
  for (const RpcMetadataEntry& entry : info.metadata()) {
    int64_t position = 0;
    if (entry.key() == key && absl::SimpleAtoi(entry.value(), &position)) return position;
  }
  return std::nullopt;
}

void AddDetail(RpcStatus& status, const char* url, const google::protobuf::Message& message) {
  RpcDetail& detail = *status.add_details();
  detail.set_type_url(url);
  detail.set_value(message.SerializeAsString());
}

RpcRetryInfo RetryInfoOf(std::chrono::milliseconds delay) {
  RpcRetryInfo info;
  info.mutable_retry_delay()->set_seconds(delay.count() / 1000);
  info.mutable_retry_delay()->set_nanos(static_cast<int32_t>(delay.count() % 1000) * 1'000'000);
  return info;
}

std::optional<std::chrono::milliseconds> RetryDelayOf(const RpcStatus& status) {
  constexpr int64_t kMaxSeconds = 86'400;
  for (const RpcDetail& detail : status.details()) {
    RpcRetryInfo info;
    if (detail.type_url() != kRetryInfoUrl || !info.ParseFromString(detail.value())) continue;
    const int64_t seconds = std::clamp<int64_t>(info.retry_delay().seconds(), 0, kMaxSeconds);
    return std::chrono::milliseconds(seconds * 1000 + info.retry_delay().nanos() / 1'000'000);
  }
  return std::nullopt;
}

RpcStatus ToRich(const absl::Status& status) {
  RpcStatus rich;
  rich.set_code(static_cast<int32_t>(status.code()));
  rich.set_message(TextOf(status));
  const ErrorDetails details = DetailsOf(status);
  if (details.reason == ErrorReason::kUnknown) return rich;

  RpcErrorInfo info;
  info.set_reason(std::string(NameOf(details.reason)));
  info.set_domain(kDomain);
  for (const auto& [key, field] : kPositions) SetPosition(info, key, details.*field);
  AddDetail(rich, kErrorInfoUrl, info);
  if (details.retry_delay) AddDetail(rich, kRetryInfoUrl, RetryInfoOf(*details.retry_delay));
  return rich;
}

grpc::Status FromRich(const RpcStatus& rich) {
  const bool is_known = rich.code() >= 0 && rich.code() <= grpc::UNAUTHENTICATED;
  return {is_known ? static_cast<grpc::StatusCode>(rich.code()) : grpc::UNKNOWN, rich.message(),
          rich.details().empty() ? "" : rich.SerializeAsString()};
}

}  // namespace

std::string TextOf(const absl::Status& status) {
  return Escape(std::string(status.message()), kMaxTextBytes);
}

grpc::Status ToGrpc(const absl::Status& status) {
  return status.ok() ? grpc::Status::OK : FromRich(ToRich(status));
}

grpc::ByteBuffer EncodeStatus(const absl::Status& status) {
  return status.ok() ? grpc::ByteBuffer() : Serialize(ToRich(status));
}

grpc::Status DecodeStatus(const grpc::ByteBuffer& message) {
  if (message.Length() == 0) return grpc::Status::OK;
  RpcStatus rich;
  const absl::Status parsed = ParseMessage(message, rich);
  return parsed.ok() ? FromRich(rich) : ToGrpc(parsed);
}

absl::Status FromGrpc(const grpc::Status& status) {
  absl::Status plain(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  RpcStatus rich;
  if (status.ok() || !rich.ParseFromString(status.error_details())) return plain;
  for (const RpcDetail& detail : rich.details()) {
    RpcErrorInfo info;
    if (detail.type_url() == kErrorInfoUrl && info.ParseFromString(detail.value()) &&
        info.domain() == kDomain) {
      ErrorDetails details{.reason = ParseErrorReason(info.reason()),
                           .retry_delay = RetryDelayOf(rich)};
      for (const auto& [key, field] : kPositions) details.*field = GetPosition(info, key);
      return WithDetails(plain, details);
    }
  }
  return plain;
}

}  // namespace tensorslice::wire
