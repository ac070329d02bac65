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

LocalCall::LocalCall(ServerSet& servers, IdleConnections& idle_connections,
                     Conversation& conversation, CallOptions options)
    : servers_(servers),
      idle_connections_(idle_connections),
      attempts_(servers, conversation, std::move(options)),
      on_stop_(attempts_.options().stop, [this] { Interrupt(); }),
      on_closing_(servers.closing(), [this] { Interrupt(); }) {}

void LocalCall::Advance(int events) {
  if (absl::Status status = Proceed(events); !status.ok()) outcome_ = std::move(status);
  if (outcome_) {
    SwapConnection(nullptr);
    return;
  }
  const absl::Time now = absl::Now();
  if (events != 0) last_heard_ = now;
  wake_time_ = std::min(attempts_.deadline(), connection_ != nullptr
                                                  ? last_heard_ + LongestSilence(servers_.options())
                                                  : std::min(next_attempt_, now + kPauseSlice));
}

pollfd LocalCall::wanted() const {
  if (connection_ == nullptr) return {-1, 0, 0};
  const bool sends = has_more_requests_ || connection_->socket().has_queued();
  return {connection_->socket().descriptor(),
          static_cast<int16_t>(sends ? POLLIN | POLLOUT : POLLIN), 0};
}

absl::Status LocalCall::Proceed(int events) {
  TS_RETURN_IF_ERROR(attempts_.CheckNotStopped());
  const absl::Time now = absl::Now();
  if (now >= attempts_.deadline()) return absl::DeadlineExceededError("the timeout has passed");
  if (connection_ == nullptr) return now < next_attempt_ ? absl::OkStatus() : BeginAttempt();
  if (events == 0 && now >= last_heard_ + LongestSilence(servers_.options()))
    return OnBroken(absl::UnavailableError("the server is silent"));
  if ((events & ~POLLOUT) != 0) {
    connection_->socket().NoteReadable();
    TS_RETURN_IF_ERROR(ReceiveFrames());
    if (connection_ == nullptr) return absl::OkStatus();
  }
  if (has_more_requests_ && !connection_->socket().has_queued())
    TS_RETURN_IF_ERROR(QueueNextRequest());
  // A server that stops taking requests has said why, or else reading will fail too.
  if (!connection_->socket().Flush().ok()) has_more_requests_ = false;
  return absl::OkStatus();
}

absl::Status LocalCall::BeginAttempt() {
  TS_RETURN_IF_ERROR(attempts_.Begin());
  std::unique_ptr<LocalConnection> connection = idle_connections_.Take();
  const bool was_idle = connection != nullptr;
  if (!was_idle) {
    absl::StatusOr<std::unique_ptr<LocalConnection>> fresh =
        LocalConnection::Connect(servers_.addresses().front().target);
    if (!fresh.ok()) return OnBroken(fresh.status());
    connection = *std::move(fresh);
    servers_.MarkReached();
  }
  SwapConnection(std::move(connection));
  last_heard_ = absl::Now();
  QueueCall();
  TS_RETURN_IF_ERROR(QueueNextRequest());
  if (connection_->socket().Flush().ok()) return absl::OkStatus();
  has_more_requests_ = false;
  // The server closed an idle connection, and so has seen nothing. That is no attempt.
  if (was_idle) SwapConnection(nullptr);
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
  if (!connection_->memory().empty())
    call.mutable_range()->set_size(std::ssize(connection_->memory()));
  connection_->socket().Queue(FrameKind::kCall, wire::Serialize(call));
}

absl::Status LocalCall::QueueNextRequest() {
  TS_ASSIGN_OR_RETURN(const Conversation::Request request, attempts_.NextRequest());
  has_more_requests_ = !request.last;
  connection_->socket().Queue(request.last ? FrameKind::kLastMessage : FrameKind::kMessage,
                              request.message);
  return absl::OkStatus();
}

absl::Status LocalCall::ReceiveFrames() {
  while (connection_ != nullptr && absl::Now() < attempts_.deadline()) {
    const auto header = connection_->socket().PeekHeader();
    if (!header.ok()) return OnBroken(header.status());
    if (!*header) break;
    const auto [body_bytes, kind] = **header;
    if (body_bytes > wire::kMaxReplyBytes || kind > FrameKind::kClosing) {
      return Error(ErrorReason::kMalformedMessage,
                   "%s does not speak the local transport; is it the server's --local-listen?",
                   servers_.description());
    }
    grpc::ByteBuffer body;
    const absl::StatusOr<bool> has_arrived = connection_->socket().TakeBody(body);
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
    connection_->GrowMemory(conversation.progress().to_receive);
    v1::LocalRange range;
    range.set_size(std::ssize(connection_->memory()));
    connection_->socket().Queue(FrameKind::kRange, wire::Serialize(range));
    return absl::OkStatus();
  }
  if (kind == FrameKind::kPlaced) {
    TS_RETURN_IF_ERROR(conversation.OnPlaced(connection_->memory()));
    TS_RETURN_IF_ERROR(attempts_.ReportProgress());
  }
  std::unique_ptr<LocalConnection> connection = SwapConnection(nullptr);
  if (kind != FrameKind::kClosing) idle_connections_.Keep(std::move(connection));
  const grpc::Status status = wire::DecodeStatus(body);
  if (!status.ok()) return OnFailure(status);
  outcome_ = conversation.End();
  return absl::OkStatus();
}

absl::Status LocalCall::OnBroken(const absl::Status& cause) {
  SwapConnection(nullptr);
  return OnFailure(wire::ToGrpc(cause));
}

absl::Status LocalCall::OnFailure(const grpc::Status& failure) {
  TS_ASSIGN_OR_RETURN(const absl::Duration pause, attempts_.PauseAfter(failure));
  next_attempt_ = absl::Now() + pause;
  return absl::OkStatus();
}

std::unique_ptr<LocalConnection> LocalCall::SwapConnection(
    std::unique_ptr<LocalConnection> connection) {
  const MutexLock lock(mutex_);
  socket_to_interrupt_ = connection != nullptr ? connection->socket().descriptor() : -1;
  return std::exchange(connection_, std::move(connection));
}

void LocalCall::Interrupt() {
  const MutexLock lock(mutex_);
  if (socket_to_interrupt_ >= 0) shutdown(socket_to_interrupt_, SHUT_RDWR);
}

}  // namespace tensorslice::client
