#include "web/view_call.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tensorslice::server {
namespace {

// An encoder takes a piece at a time, until it has made a part. A byte can become 70 of JSON.
constexpr size_t kPieceBytes = 4 << 10;
constexpr size_t kPartBytes = 256 << 10;
constexpr int64_t kBytesOfEncoding = 2 * (kPartBytes + 70 * kPieceBytes);

struct TextSink final : ByteSink {
  absl::Status Write(std::span<const std::byte> bytes) override {
    text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return absl::OkStatus();
  }

  std::string text;
};

}  // namespace

absl::Status ViewCall::ServeView(const TensorInfo& tensor, Steps steps, HttpHead head,
                                 bool is_pinned, std::string_view variant) {
  const bool never_changes = is_pinned && !tensor.weak_version;
  head.Add("Cache-Control", never_changes ? "max-age=31536000, immutable" : "no-cache");
  if (!tensor.weak_version &&
      Tag(head, absl::StrCat(TENSORSLICE_VERSION " ", tensor.version, " ", std::string(variant))))
    return FinishAsUnchanged(std::move(head));
  head_ = std::move(head);
  request_.emplace(call(), web().wants_body() ? Goal::kPlace : Goal::kDescribe,
                   static_cast<Request::Sink&>(*this));
  request_->Start(Batch::OfSteps(tensor.stored(), std::move(steps)), nullptr);
  return absl::OkStatus();
}

absl::Status ViewCall::OnPlanned(const Manifest& manifest) {
  const TensorSpec& result = manifest.results.front();
  TS_ASSIGN_OR_RETURN(body_, BodyOf(result));
  if (body_.encoder == nullptr && result.byte_count() <= INT64_MAX - std::ssize(body_.preamble))
    head_.body_bytes = std::ssize(body_.preamble) + result.byte_count();
  web().SetHead(head_);
  if (body_.encoder == nullptr || !web().wants_body()) return absl::OkStatus();
  Demand demand = body_.encoder->demand();
  demand.memory_bytes += kBytesOfEncoding;
  return call().ticket->Reserve(demand);
}

// A result of one message that is placed can be brief, and so stay on the connection's thread. If
// there is no room for it now, it waits in the queue as a stream.
void ViewCall::OnReadyToPlace(int64_t bytes) {
  const BufferPool& buffers = engine().buffers;
  if (bytes > 0 && bytes <= buffers.buffer_bytes() && engine().admission->queue_length() == 0 &&
      call().ticket->Reserve({.memory_bytes = buffers.Footprint(bytes)}).ok())
    placed_ = buffers.Acquire(bytes, call().ticket).value_or(SharedBytes());
  request_->Place(placed_.bytes);
}

void ViewCall::OnMessage(OutputMessage output) {
  unsent_ = std::move(output.data);
  WriteNextPart();
}

void ViewCall::OnEnd(absl::StatusOr<OutputMessage> last) {
  has_ended_ = true;
  if (!last.ok()) return Fail(error_.ok() ? last.status() : error_);
  if (!web().wants_body()) return FinishWith(BufferOf("")).IgnoreError();
  unsent_ = placed_.owner != nullptr ? std::move(placed_) : std::move(last->data);
  WriteNextPart();
}

void ViewCall::WriteNextPart() {
  if (body_.encoder != nullptr)
    return engine().scheduler.Post(body_.encoder->demand().work, [this] { EncodeNextPart(); });
  if (!body_.preamble.empty()) return Write(BufferOf(std::exchange(body_.preamble, "")));
  const grpc::ByteBuffer part = BufferOf(std::exchange(unsent_, {}));
  has_ended_ ? FinishWith(part).IgnoreError() : Write(part);
}

void ViewCall::EncodeNextPart() {
  TextSink part;
  bool is_last = false;
  const absl::Status status = CatchExceptions([&]() -> absl::Status {
    for (auto& rest = unsent_.bytes; !rest.empty() && part.text.size() < kPartBytes;) {
      const auto piece = rest.first(std::min(rest.size(), kPieceBytes));
      TS_RETURN_IF_ERROR(body_.encoder->Append(piece, part));
      rest = rest.subspan(piece.size());
    }
    if (has_ended_ && unsent_.bytes.empty()) {
      TS_ASSIGN_OR_RETURN(is_last, body_.encoder->Finish(part));
    }
    return absl::OkStatus();
  });
  if (!status.ok()) return GiveUp(status);
  const grpc::ByteBuffer text = BufferOf(std::move(part.text));
  is_last ? FinishWith(text).IgnoreError() : Write(text);
}

void ViewCall::AfterWrite(bool ok) {
  if (!ok) return GiveUp(absl::CancelledError());
  if (has_ended_ || !unsent_.bytes.empty()) return WriteNextPart();
  unsent_ = {};
  request_->OnDelivered(true);
}

void ViewCall::GiveUp(const absl::Status& error) {
  if (has_ended_) return Fail(error);
  error_ = error;
  request_->OnDelivered(false);
}

}  // namespace tensorslice::server
