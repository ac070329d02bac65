#include "local/connection.h"

#include <sys/epoll.h>

#include <cassert>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "codec/standard.pb.h"
#include "settings.h"
#include "tensorslice/internal/text.h"
#include "wire/convert.h"
#include "wire/message.h"
#include "wire/status.h"

namespace tensorslice::server {
namespace {

using wire::FrameKind;

// Smaller results cost less to send than a question does.
constexpr int64_t kMinBytesToAskFor = int64_t{64} << 10U;

// One busy connection must not keep the driver from the others.
constexpr int kMaxEventsInOneTurn = 32;

const Route* FindRoute(std::string_view path) {
  const auto found = std::ranges::find(Routes(), path, &Route::path);
  return found != Routes().end() && !found->is_for_http() ? &*found : nullptr;
}

bool IsRequest(FrameKind kind) {
  return kind == FrameKind::kMessage || kind == FrameKind::kLastMessage;
}

absl::Status UnexpectedFrame(FrameKind kind) {
  return Error(ErrorReason::kMalformedMessage,
               "a frame of kind %d is out of place; this socket is for local:PATH, not unix:PATH",
               static_cast<uint32_t>(kind));
}

absl::Status CheckSize(const wire::FrameHeader& header, int64_t max_bytes) {
  if (header.body_bytes <= max_bytes) return absl::OkStatus();
  return Error(ErrorReason::kLimitExceeded, "a frame of kind %d may have %s, not %d bytes",
               static_cast<uint32_t>(header.kind), FormatBytes(max_bytes), header.body_bytes);
}

}  // namespace

LocalConnection::LocalConnection(Resources& resources, io::File socket, std::function<void()> wake)
    : resources_(resources), wake_(std::move(wake)), socket_(std::move(socket)) {
  socklen_t size = sizeof(client_);
  getsockopt(socket_.descriptor(), SOL_SOCKET, SO_PEERCRED, &client_, &size);
}

std::optional<uint32_t> LocalConnection::Advance(uint32_t events) {
  MutexLock lock(mutex_);
  is_advancing_ = true;
  if ((events & EPOLLIN) != 0) socket_.NoteReadable();
  if ((events & EPOLLOUT) != 0) Flush();
  if ((events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) Abort(absl::CancelledError());
  for (int turn = 0; turn < kMaxEventsInOneTurn; ++turn) {
    const Awaited awaited = progress_.awaited;
    const Event event = NextEvent();
    if (event == Event::kNone) break;
    if (event != Event::kCancelled) progress_.awaited = Awaited::kNothing;
    lock.Unlock();
    Dispatch(event, awaited);
    lock.Lock();
    if (turn + 1 == kMaxEventsInOneTurn) wake_();
  }
  is_advancing_ = false;
  const bool is_closing = has_said_closing_ || closes_when_idle_;
  if (call_ == nullptr && (!abort_cause_.ok() || (is_closing && !socket_.has_queued())))
    return std::nullopt;
  if (!abort_cause_.ok()) return 0;
  return EPOLLRDHUP | (socket_.is_readable() ? 0U : EPOLLIN) |
         (socket_.has_queued() ? EPOLLOUT : 0U);
}

LocalConnection::Event LocalConnection::NextEvent() {
  const Awaited awaited = progress_.awaited;
  const bool is_aborted = !abort_cause_.ok();
  if (awaited == Awaited::kEnd)
    return is_aborted || !socket_.has_queued() ? Event::kDone : Event::kNone;
  if (is_aborted) {
    if (call_ == nullptr) return Event::kNone;
    if (!std::exchange(progress_.knows_of_abort, true)) return Event::kCancelled;
    return awaited == Awaited::kNothing ? Event::kNone : Event::kFailed;
  }
  absl::StatusOr<bool> is_over = false;
  if (call_ == nullptr) {
    if (!has_said_closing_ && !closes_when_idle_ && !socket_.has_queued()) is_over = ReceiveCall();
  } else if (awaited == Awaited::kWrite) {
    is_over = !socket_.has_queued();
  } else if (awaited == Awaited::kRange) {
    is_over = ReceiveRange();
  } else if (awaited == Awaited::kRead) {
    if (progress_.has_last_request) return Event::kFailed;
    is_over = ReceiveRequest();
  }
  if (!is_over.ok()) {
    Abort(is_over.status());
    return NextEvent();
  }
  if (!*is_over) return Event::kNone;
  return call_ == nullptr ? Event::kStart : Event::kSucceeded;
}

void LocalConnection::Dispatch(Event event, Awaited awaited) {
  if (event == Event::kStart && route_ == nullptr) {
    const MutexLock lock(mutex_);
    AnswerWithoutRoute();
  } else if (event == Event::kStart) {
    call_ = route_->make({resources_, *route_, *this});
    call_->Start();
  } else if (event == Event::kCancelled) {
    call_->OnCancel();
  } else if (event == Event::kDone) {
    std::exchange(call_, nullptr)->OnDone();
  } else if (awaited == Awaited::kRead) {
    call_->OnRead(event == Event::kSucceeded);
  } else {
    call_->OnWritten(event == Event::kSucceeded);
  }
}

absl::StatusOr<bool> LocalConnection::ReceiveCall() {
  TS_ASSIGN_OR_RETURN(const bool has_arrived, ReceiveControl(FrameKind::kCall, header_));
  if (!has_arrived) return false;
  route_ = FindRoute(header_.method());
  const int64_t timeout = header_.timeout_micros();
  deadline_ = timeout == 0 ? absl::InfiniteFuture() : absl::Now() + absl::Microseconds(timeout);
  progress_ = {.range_offset = header_.range().offset(), .range_bytes = header_.range().size()};
  TS_RETURN_IF_ERROR(CheckRange());
  return true;
}

absl::StatusOr<bool> LocalConnection::ReceiveRange() {
  v1::LocalRange range;
  TS_ASSIGN_OR_RETURN(const bool has_arrived, ReceiveControl(FrameKind::kRange, range));
  if (!has_arrived) return false;
  progress_.range_offset = range.offset();
  progress_.range_bytes = range.size();
  TS_RETURN_IF_ERROR(CheckRange());
  return true;
}

absl::StatusOr<bool> LocalConnection::ReceiveRequest() {
  TS_ASSIGN_OR_RETURN(const auto header, socket_.PeekHeader());
  if (!header) return false;
  if (!IsRequest(header->kind)) return UnexpectedFrame(header->kind);
  TS_RETURN_IF_ERROR(CheckSize(*header, wire::kMaxRequestBytes));
  TS_RETURN_IF_ERROR(call_->ReserveForMessage(header->body_bytes));
  TS_ASSIGN_OR_RETURN(const bool has_arrived, socket_.TakeBody(*progress_.request));
  progress_.has_last_request = has_arrived && header->kind == FrameKind::kLastMessage;
  return has_arrived;
}

// A memory may come just before a frame that can name a range of it.
absl::StatusOr<bool> LocalConnection::ReceiveControl(FrameKind kind,
                                                     google::protobuf::Message& message) {
  while (true) {
    TS_ASSIGN_OR_RETURN(const auto header, socket_.PeekHeader());
    if (!header) return false;
    const bool is_memory = header->kind == FrameKind::kMemory;
    if (!is_memory && header->kind != kind) return UnexpectedFrame(header->kind);
    TS_RETURN_IF_ERROR(CheckSize(*header, is_memory ? 0 : kMaxHeaderBytes));
    grpc::ByteBuffer body;
    TS_ASSIGN_OR_RETURN(const bool has_arrived, socket_.TakeBody(body));
    if (!has_arrived) return false;
    if (std::exchange(memory_came_last_, is_memory) && is_memory)
      return Error(ErrorReason::kMalformedMessage, "only one descriptor may be passed at a time");
    TS_RETURN_IF_ERROR(is_memory ? AcceptMemory() : wire::ParseRequest(body, message));
    if (!is_memory) return true;
  }
}

absl::Status LocalConnection::AcceptMemory() {
  unmapped_memory_ = socket_.TakeDescriptor();
  if (!unmapped_memory_)
    return Error(ErrorReason::kMalformedMessage, "a memory came without its descriptor");
  if (memory_ != nullptr)
    resources_.engine.scheduler.Post(Work::kWrite, [old = std::move(memory_)] {});
  TS_ASSIGN_OR_RETURN(memory_bytes_, CheckClientMemory(*unmapped_memory_));
  return absl::OkStatus();
}

absl::Status LocalConnection::CheckRange() const {
  const int64_t offset = progress_.range_offset;
  const int64_t bytes = progress_.range_bytes;
  if (offset >= 0 && bytes >= 0 && offset <= memory_bytes_ - bytes) return absl::OkStatus();
  return Error(ErrorReason::kMalformedMessage,
               "a range of %d bytes at %d is not within the %d bytes of memory that were passed",
               bytes, offset, memory_bytes_);
}

// Like gRPC's own health service, this wants no token.
void LocalConnection::AnswerWithoutRoute() {
  if (header_.method() == "/grpc.health.v1.Health/Check") {
    wire::HealthReply reply;
    reply.set_status(resources_.is_ready ? wire::HealthReply::SERVING
                                         : wire::HealthReply::NOT_SERVING);
    const grpc::ByteBuffer message = wire::Serialize(reply);
    QueueEnd(absl::OkStatus(), &message);
  } else {
    QueueEnd(
        absl::UnimplementedError("the local transport has no method " + Quote(header_.method())),
        nullptr);
  }
  Flush();
}

// A small call that was refused unread need not cost the connection.
void LocalConnection::SkipRequests() {
  const auto header = socket_.PeekHeader().value_or(std::nullopt);
  if (!header || header->kind != FrameKind::kLastMessage || header->body_bytes > kMaxHeaderBytes)
    return;
  grpc::ByteBuffer skipped;
  progress_.has_last_request = socket_.TakeBody(skipped).value_or(false);
}

void LocalConnection::QueueEnd(const absl::Status& status, const grpc::ByteBuffer* last) {
  if (!progress_.has_last_request && abort_cause_.ok()) SkipRequests();
  if (last != nullptr) socket_.Queue(FrameKind::kMessage, *last);
  if (status.ok() && progress_.placed_bytes > 0) {
    resources_.counts.placed_bytes += progress_.placed_bytes;
    return socket_.Queue(FrameKind::kPlaced);
  }
  has_said_closing_ = !progress_.has_last_request || closes_when_idle_ || !abort_cause_.ok();
  socket_.Queue(has_said_closing_ ? FrameKind::kClosing : FrameKind::kEnd,
                wire::EncodeStatus(status));
}

void LocalConnection::Await(Awaited awaited) {
  progress_.awaited = awaited;
  Flush();
  if (!is_advancing_) wake_();
}

void LocalConnection::Flush() {
  if (socket_.Flush().ok()) return;
  abort_cause_.Update(absl::CancelledError());
}

void LocalConnection::Abort(const absl::Status& cause) {
  const bool is_answered =
      call_ == nullptr || (progress_.awaited == Awaited::kEnd && !socket_.has_queued());
  if (!abort_cause_.ok()) return;
  if (call_ != nullptr && is_answered) {
    closes_when_idle_ = true;  // The client may leave as soon as it has its answer.
    return;
  }
  const bool has_hung_up = absl::IsUnavailable(cause) || absl::IsCancelled(cause);
  abort_cause_ = has_hung_up ? absl::CancelledError() : cause;
  if (call_ != nullptr || has_hung_up) return;
  resources_.log.Write(LogLevel::kInfo, "closed a local connection",
                       {{"error", std::string(cause.message())}, {"peer", Address()}});
  socket_.Queue(FrameKind::kClosing, wire::EncodeStatus(cause));
  Flush();
}

void LocalConnection::CheckTimes(absl::Time now) {
  const MutexLock lock(mutex_);
  if (call_ == nullptr) return;
  if (now >= deadline_) Abort(absl::DeadlineExceededError("the timeout has passed"));
  if (progress_.next_heartbeat > now) return;
  if (progress_.next_heartbeat && progress_.awaited != Awaited::kEnd && !socket_.has_queued()) {
    socket_.Queue(FrameKind::kHeartbeat);
    Flush();
  }
  progress_.next_heartbeat = now + kHeartbeat;
}

void LocalConnection::CloseWhenIdle() {
  const MutexLock lock(mutex_);
  closes_when_idle_ = true;
}

void LocalConnection::Cancel() {
  const MutexLock lock(mutex_);
  if (progress_.awaited != Awaited::kEnd || socket_.has_queued())
    abort_cause_.Update(absl::CancelledError());
  wake_();
}

std::string_view LocalConnection::Header(std::string_view name) const {
  if (name == "authorization") return header_.authorization();
  if (name == "x-request-id") return header_.request_id();
  return name == "traceparent" ? std::string_view(header_.traceparent()) : "";
}

std::string LocalConnection::Address() const {
  return absl::StrFormat("local:uid=%d,pid=%d", client_.uid, client_.pid);
}

absl::Status LocalConnection::Cancellation() const {
  const MutexLock lock(mutex_);
  return abort_cause_;
}

void LocalConnection::Read(grpc::ByteBuffer& message) {
  const MutexLock lock(mutex_);
  progress_.request = &message;
  Await(Awaited::kRead);
}

void LocalConnection::Write(const grpc::ByteBuffer& message, bool asks_for_range) {
  const MutexLock lock(mutex_);
  socket_.Queue(FrameKind::kMessage, message);
  if (asks_for_range) socket_.Queue(FrameKind::kAsk);
  Await(asks_for_range ? Awaited::kRange : Awaited::kWrite);
}

void LocalConnection::Finish(const absl::Status& status, const grpc::ByteBuffer* last) {
  const MutexLock lock(mutex_);
  QueueEnd(status, last);
  Await(Awaited::kEnd);
}

bool LocalConnection::ShouldAskForRange(int64_t bytes) const {
  const MutexLock lock(mutex_);
  return header_.may_ask() && bytes > std::max(kMinBytesToAskFor, progress_.range_bytes);
}

std::span<std::byte> LocalConnection::ClaimRange(int64_t bytes) {
  const MutexLock lock(mutex_);
  if (bytes == 0 || bytes > progress_.range_bytes) return {};
  if (unmapped_memory_)
    memory_ = resources_.client_memories.Map(*unmapped_memory_, memory_bytes_, client_);
  if (memory_ == nullptr) return {};
  unmapped_memory_.reset();
  const std::span<std::byte> range =
      resources_.client_memories.Claim(*memory_, progress_.range_offset, bytes);
  progress_.placed_bytes = std::ssize(range);
  return range;
}

}  // namespace tensorslice::server
