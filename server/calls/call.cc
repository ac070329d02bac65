#include "server/call.h"

#include <algorithm>
#include <cassert>
#include <utility>
#include <vector>

#include "wire/message.h"

namespace tensorslice::server {

Route::Route(const char* called, Access needed, Call* (*maker)(const IncomingCall&))
    : method(called), access(needed), make(maker) {
  for (const std::string service : kServiceNames) {
    const auto* pool = google::protobuf::DescriptorPool::generated_pool();
    if (const auto* found = pool->FindMethodByName(service + '.' + method)) {
      declaration = found;
      path = '/' + service + '/' + method;
    }
  }
  assert(declaration != nullptr);
}

std::span<const Route> Routes() {
  static const std::vector<Route> routes = [] {
    std::vector<Route> all = ComputeRoutes();
    std::ranges::move(StoreRoutes(), std::back_inserter(all));
    std::ranges::move(WebRoutes(), std::back_inserter(all));
    return all;
  }();
  return routes;
}

Call::Call(const IncomingCall& incoming)
    : StepChain({incoming.resources.engine, incoming.peer.Deadline()}), incoming_(incoming) {
  ++resources().counts.live_calls;
  stall_timer_.emplace(resources().stalls, [this] { OnStall(); });
  heartbeat_.emplace(resources().heartbeats, [this] { peer().SendHeartbeat(); });
}

Call::~Call() { --resources().counts.live_calls; }

void Call::Start() {
  heartbeat_->Start();
  RunStep([this] {
    TS_RETURN_IF_ERROR(
        resources().credentials.CheckToken(peer().Header("authorization"), incoming_.route.access));
    return Then({.memory_bytes = kBytesOfAnyCall},
                [this] { return incoming_.route.is_for_http() ? OnRequest() : ReadNext(); });
  });
}

absl::Status Call::ReadNext() {
  received_.Clear();
  stall_timer_->Start();
  peer().Read(received_);
  return absl::OkStatus();
}

absl::Status Call::ReserveForMessage(int64_t bytes) {
  // A call that reads data has reserved for a window of it.
  const int64_t covered = std::max(largest_message_, has_request_ ? resources().receive_window : 0);
  if (bytes <= covered) return absl::OkStatus();
  TS_RETURN_IF_ERROR(call().ticket->Reserve({.memory_bytes = bytes - covered}));
  largest_message_ = bytes;
  return absl::OkStatus();
}

void Call::OnRead(bool ok) {
  constexpr size_t kMaxBriefBytes = 2048;
  if (!stall_timer_->Stop() || is_writing_) return;  // OnStall has finished the call.
  resources().counts.received_bytes += static_cast<int64_t>(received_.Length());
  const bool is_request = !std::exchange(has_request_, true);
  RunStep([&] {
    if (ok && is_request) {
      return Then({received_.Length() <= kMaxBriefBytes ? Work::kBrief : Work::kCompute},
                  [this] { return AdmitRequest(); });
    }
    return Then({.work = Work::kWrite, .if_busy = IfBusy::kProceed}, [=, this] {
      if (ok) TS_RETURN_IF_ERROR(PassOnData());
      if (ok) return ReadNext();
      // A read also fails on cancellation, which OnCancel may not have reported yet.
      TS_RETURN_IF_ERROR(peer().Cancellation());
      if (!is_request) return OnEndOfData();
      return Error(ErrorReason::kMalformedMessage, "the call ended before its first message");
    });
  });
}

absl::StatusOr<int64_t> Call::SurveyReceived() const {
  return wire::SurveyRequest(wire::ReceivedBytes(received_).cursor(),
                             *incoming_.route.declaration->input_type());
}

absl::Status Call::AdmitRequest() {
  TS_ASSIGN_OR_RETURN(const int64_t decoded_bytes, SurveyReceived());
  return Then({.memory_bytes = decoded_bytes}, [this] { return OnRequest(); });
}

absl::Status Call::TakeRequest(google::protobuf::Message& request) {
  absl::Status status = wire::ParseMessage(received_, request);
  received_.Clear();
  return status;
}

absl::Status Call::PassOnData() {
  const wire::ReceivedBytes received(received_);
  std::optional<wire::ByteCursor> data = wire::DecodeDataRequest(received.cursor());
  if (!data) {
    TS_RETURN_IF_ERROR(SurveyReceived().status());
    return Error(ErrorReason::kMalformedMessage, "every message after the first must hold data");
  }
  std::vector<wire::ByteCursor::Piece> pieces;
  while (!data->empty()) pieces.push_back(data->TakePiece(data->size()));
  return OnData(pieces);
}

void Call::BeginWriting(const grpc::ByteBuffer& message) {
  resources().counts.sent_bytes += static_cast<int64_t>(message.Length());
  sending_ = message;
  heartbeat_.reset();
  is_writing_ = true;
  stall_timer_->Start();
}

void Call::Write(const grpc::ByteBuffer& message, bool asks_for_range) {
  BeginWriting(message);
  peer().Write(sending_, asks_for_range);
}

void Call::OnWritten(bool ok) {
  stall_timer_->Stop();
  sending_.Clear();
  AfterWrite(ok);
}

absl::Status Call::FinishWith(const grpc::ByteBuffer& last) {
  BeginWriting(last);
  peer().Finish(absl::OkStatus(), &sending_);
  return absl::OkStatus();
}

void Call::Fail(const absl::Status& error) {
  outcome_ = absl::IsCancelled(error) ? peer().Cancellation() : error;
  if (outcome_.ok()) {
    const bool is_late = absl::Now() >= peer().Deadline();
    outcome_ = is_late ? absl::DeadlineExceededError("the timeout has passed") : error;
  }
  BeginWriting({});
  peer().Finish(outcome_, nullptr);
}

void Call::OnStall() {
  if (!is_writing_) {
    return Fail(
        Error(ErrorReason::kStalled, "no message arrived within the server's --stall-timeout"));
  }
  reader_stalled_ = true;
  peer().Cancel();
}

void Call::OnDone() {
  stall_timer_.reset();
  if (reader_stalled_)
    outcome_ = Error(ErrorReason::kStalled, "the client took no reply for --stall-timeout");
  ReportCall(incoming_, start_, outcome_);
  if (incoming_.route.is_for_http() || !incoming_.route.declaration->client_streaming())
    return delete this;
  // Dropping an unfinished file blocks.
  engine().scheduler.Post(Work::kWrite, [this] { delete this; });
}

}  // namespace tensorslice::server
