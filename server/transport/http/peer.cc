#include "http/peer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace tensorslice::server {
namespace {

// Returns no value for anything but one range of bytes, which HTTP lets a server ignore. The range
// is empty if the body has none of it.
std::optional<ByteRange> ParseRangeHeader(std::string_view header, int64_t size) {
  constexpr std::string_view kUnit = "bytes=";
  if (!header.starts_with(kUnit)) return std::nullopt;
  const std::vector<std::string> ends =
      absl::StrSplit(std::string(header.substr(kUnit.size())), '-');
  int64_t first = 0;
  int64_t last = INT64_MAX;
  if (ends.size() != 2 || (!ends[1].empty() && !absl::SimpleAtoi(ends[1], &last)))
    return std::nullopt;
  if (ends[0].empty()) return ByteRange{size - std::min(last, size), size};
  if (!absl::SimpleAtoi(ends[0], &first) || last < first) return std::nullopt;
  return ByteRange{std::min(first, size), std::min(last, size - 1) + 1};
}

}  // namespace

void HttpPeer::StartCall(Resources& resources, const Route& route, const SiteRules& rules,
                         HttpExchange& exchange, HttpTarget target) {
  auto* const peer = new HttpPeer(rules, exchange, std::move(target));
  peer->call_ = route.make({resources, route, *peer});
  exchange.OnAbort([peer] { peer->call_->OnCancel(); });
  peer->call_->Start();
}

absl::Status HttpPeer::Cancellation() const {
  return exchange_.is_aborted() ? absl::CancelledError() : absl::OkStatus();
}

// A range is cut from the whole body, so a large one has none.
void HttpPeer::SetHead(HttpHead head) {
  constexpr int64_t kMaxBytesWithRanges = int64_t{256} << 20U;
  head_ = std::move(head);
  if (head_.status != 200 || head_.body_bytes.value_or(INT64_MAX) > kMaxBytesWithRanges) return;
  head_.Add("Accept-Ranges", "bytes");
  const int64_t size = *head_.body_bytes;
  const std::optional<ByteRange> range = ParseRangeHeader(Header("Range"), size);
  if (!range) return;
  const std::pair<std::string, std::string> condition("ETag", Header("If-Range"));
  if (!condition.second.empty() && std::ranges::count(head_.headers, condition) == 0) return;
  wanted_ = *range;
  head_.status = range->size() > 0 ? 206 : 416;
  head_.body_bytes = range->size();
  head_.Add("Content-Range", range->size() > 0 ? absl::StrFormat("bytes %d-%d/%d", range->begin,
                                                                 range->end - 1, size)
                                               : absl::StrFormat("bytes */%d", size));
}

void HttpPeer::Begin() {
  has_begun_ = true;
  rules_.AddHeaders(exchange_, head_);
  exchange_.Begin(head_);
}

std::span<const std::byte> HttpPeer::Prepare(const grpc::ByteBuffer& message, bool is_last) {
  if (!message.TrySingleSlice(&sending_).ok()) std::ignore = message.DumpToSingleSlice(&sending_);
  const auto size = static_cast<int64_t>(sending_.size());
  const int64_t begin = std::clamp<int64_t>(wanted_.begin, 0, size);
  const int64_t end = std::clamp<int64_t>(wanted_.end, 0, size);
  wanted_ = {wanted_.begin - size, wanted_.end - size};
  if (!has_begun_ && (is_last || begin < end)) Begin();
  return std::as_bytes(std::span(sending_.begin() + begin, end - begin));
}

void HttpPeer::Write(const grpc::ByteBuffer& message, bool /*asks_for_range*/) {
  exchange_.Send(Prepare(message, /*is_last=*/false), /*is_last=*/false, [this](bool ok) {
    sending_ = {};
    call_->OnWritten(ok);
  });
}

void HttpPeer::Finish(const absl::Status& status, const grpc::ByteBuffer* last) {
  std::span<const std::byte> bytes;
  if (status.ok()) {
    bytes = Prepare(*last, /*is_last=*/true);
  } else if (has_begun_) {
    exchange_.Abort();
  } else {
    HttpReply reply = HttpReply::OfError(status);
    head_ = std::move(reply.head);
    if (denies_absence_ && (head_.status == 403 || head_.status == 404)) head_.status = 409;
    Begin();
    sending_ = grpc::Slice(reply.body);
    bytes = std::as_bytes(std::span(sending_.begin(), sending_.size()));
  }
  exchange_.Send(bytes, /*is_last=*/true, [this](bool /*ok*/) {
    sending_ = {};
    call_->OnDone();
    delete this;
  });
}

}  // namespace tensorslice::server
