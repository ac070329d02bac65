#include "local_call.h"

#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/v1/local.pb.h"
#include "wire/convert.h"
#include "wire/message.h"
#include "wire/status.h"

namespace tensorslice::client {
namespace {

using wire::FrameKind;

// Between attempts there is no socket by which to be woken, so a stop is looked for this often.
constexpr absl::Duration kPauseSlice = absl::Milliseconds(10);

// A server that is alive sends something each second. A client that may not try again is more
// patient.
absl::Duration LongestSilence(const ClientOptions& options) {
  return absl::Seconds(options.resume_window > absl::ZeroDuration() ? 8 : 50);
}

}  // namespace

LocalCall::LocalCall(ServerSet& servers, IdleLinks& idle_links, Conversation& conversation,
                     CallOptions options)
    : servers_(servers),
      idle_links_(idle_links),
      attempts_(servers, conversation, std::move(options)),
      on_stop_(attempts_.options().stop, [this] { Interrupt(); }),
      on_closing_(servers.closing(), [this] { Interrupt(); }) {}

void LocalCall::Advance(int events) {
  if (absl::Status status = Proceed(events); !status.ok()) outcome_ = std::move(status);
  if (outcome_) {
    SwapLink(nullptr);
    return;
  }
  const absl::Time now = absl::Now();
  if (events != 0) last_heard_ = now;
  wake_time_ = std::min(attempts_.deadline(), link_ != nullptr
                                                  ? last_heard_ + LongestSilence(servers_.options())
                                                  : std::min(next_attempt_, now + kPauseSlice));
}

pollfd LocalCall::wanted() const {
  if (link_ == nullptr) return {-1, 0, 0};
  const bool sends = has_more_requests_ || link_->socket().has_queued();
  return {link_->socket().descriptor(), static_cast<int16_t>(sends ? POLLIN | POLLOUT : POLLIN), 0};
}

absl::Status LocalCall::Proceed(int events) {
  TS_RETURN_IF_ERROR(attempts_.CheckNotStopped());
  const absl::Time now = absl::Now();
  if (now >= attempts_.deadline()) return absl::DeadlineExceededError("the timeout has passed");
  if (link_ == nullptr) return now < next_attempt_ ? absl::OkStatus() : BeginAttempt();
  if (events == 0 && now >= last_heard_ + LongestSilence(servers_.options()))
    return OnBroken(absl::UnavailableError("the server is silent"));
  if ((events & ~POLLOUT) != 0) {
    link_->socket().NoteReadable();
    TS_RETURN_IF_ERROR(ReceiveFrames());
    if (link_ == nullptr) return absl::OkStatus();
  }
  if (has_more_requests_ && !link_->socket().has_queued()) TS_RETURN_IF_ERROR(QueueNextRequest());
  // A server that stops taking requests has said why, or else reading will fail too.
  if (!link_->socket().Flush().ok()) has_more_requests_ = false;
  return absl::OkStatus();
}

absl::Status LocalCall::BeginAttempt() {
  TS_RETURN_IF_ERROR(attempts_.Begin());
  std::unique_ptr<LocalLink> link = idle_links_.Take();
  const bool was_idle = link != nullptr;
  if (!was_idle) {
    absl::StatusOr<std::unique_ptr<LocalLink>> fresh =
        LocalLink::Connect(servers_.addresses().front().target);
    if (!fresh.ok()) return OnBroken(fresh.status());
    link = *std::move(fresh);
    servers_.MarkReached();
  }
  SwapLink(std::move(link));
  last_heard_ = absl::Now();
  QueueCall();
  TS_RETURN_IF_ERROR(QueueNextRequest());
  if (link_->socket().Flush().ok()) return absl::OkStatus();
  has_more_requests_ = false;
  // The server closed an idle link, and so has seen nothing. That is no attempt.
  if (was_idle) SwapLink(nullptr);
  return absl::OkStatus();
}

void LocalCall::QueueCall() {
  v1::LocalCall call;
  call.set_method(attempts_.conversation().method());
  call.set_authorization(attempts_.Authorization());
  call.set_request_id(attempts_.options().request_id);
  call.set_traceparent(attempts_.options().traceparent);
  if (attempts_.deadline() != absl::InfiniteFuture())
    call.set_timeout_micros(
        std::max<int64_t>(absl::ToInt64Microseconds(attempts_.deadline() - last_heard_), 1));
  call.set_may_ask(true);
  if (!link_->memory().empty()) call.mutable_range()->set_size(std::ssize(link_->memory()));
  link_->socket().Queue(FrameKind::kCall, wire::Serialize(call));
}

absl::Status LocalCall::QueueNextRequest() {
  TS_ASSIGN_OR_RETURN(const Conversation::Request request, attempts_.NextRequest());
  has_more_requests_ = !request.last;
  link_->socket().Queue(request.last ? FrameKind::kLastMessage : FrameKind::kMessage,
                        request.message);
  return absl::OkStatus();
}

absl::Status LocalCall::ReceiveFrames() {
  while (link_ != nullptr && absl::Now() < attempts_.deadline()) {
    const auto header = link_->socket().PeekHeader();
    if (!header.ok()) return OnBroken(header.status());
    if (!*header) break;
    const auto [body_bytes, kind] = **header;
    if (body_bytes > wire::kMaxReplyBytes || kind > FrameKind::kClosing) {
      return Error(ErrorReason::kMalformedMessage,
                   "%s does not speak the local transport; is it the server's --local-listen?",
                   servers_.description());
    }
    grpc::ByteBuffer body;
    const absl::StatusOr<bool> has_arrived = link_->socket().TakeBody(body);
    if (!has_arrived.ok()) return OnBroken(has_arrived.status());
    if (!*has_arrived) break;
    TS_RETURN_IF_ERROR(OnFrame(kind, body));
  }
  return absl::OkStatus();
}

absl::Status LocalCall::OnFrame(FrameKind kind, const grpc::ByteBuffer& body) {
  Conversation& conversation = attempts_.conversation();
  if (kind == FrameKind::kHeartbeat) return absl::OkStatus();
  if (kind == FrameKind::kMessage) return attempts_.OnReply(body);
  if (kind == FrameKind::kAsk) {
    link_->GrowMemory(conversation.progress().to_receive);
    v1::LocalRange range;
    range.set_size(std::ssize(link_->memory()));
    link_->socket().Queue(FrameKind::kRange, wire::Serialize(range));
    return absl::OkStatus();
  }
  if (kind == FrameKind::kPlaced) {
    TS_RETURN_IF_ERROR(conversation.OnPlaced(link_->memory()));
    TS_RETURN_IF_ERROR(attempts_.ReportProgress());
  }
  std::unique_ptr<LocalLink> link = SwapLink(nullptr);
  if (kind != FrameKind::kClosing) idle_links_.Keep(std::move(link));
  const grpc::Status status = wire::DecodeStatus(body);
  if (!status.ok()) return OnFailure(status);
  outcome_ = conversation.End();
  return absl::OkStatus();
}

absl::Status LocalCall::OnBroken(const absl::Status& cause) {
  SwapLink(nullptr);
  return OnFailure(wire::ToGrpc(cause));
}

absl::Status LocalCall::OnFailure(const grpc::Status& failure) {
  TS_ASSIGN_OR_RETURN(const absl::Duration pause, attempts_.PauseAfter(failure));
  next_attempt_ = absl::Now() + pause;
  return absl::OkStatus();
}

std::unique_ptr<LocalLink> LocalCall::SwapLink(std::unique_ptr<LocalLink> link) {
  const MutexLock lock(mutex_);
  socket_to_interrupt_ = link != nullptr ? link->socket().descriptor() : -1;
  return std::exchange(link_, std::move(link));
}

void LocalCall::Interrupt() {
  const MutexLock lock(mutex_);
  if (socket_to_interrupt_ >= 0) shutdown(socket_to_interrupt_, SHUT_RDWR);
}

}  // namespace tensorslice::client
