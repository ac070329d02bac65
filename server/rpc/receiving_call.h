#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "call.h"

namespace tensorslice::server {

// The reading half of Exchange and Upload: a first message, data, and then a half-close. The hooks
// are steps. `Base` is a Call, and `Message` has the oneof field `data`.
template <typename Base, typename Message>
class ReceivingCall : public Base {
 protected:
  using Base::Base;

  // It parses `message` and passes the call on, to reach ReadNext in the end.
  virtual absl::Status OnFirstMessage(const grpc::ByteBuffer& message) = 0;

  // These run on a thread for Work::kWrite. Only the second passes the call on.
  virtual absl::Status OnData(std::span<const wire::ByteCursor::Piece> pieces) = 0;
  virtual absl::Status OnEndOfData() = 0;

  // Returns what to reserve before reading data: gRPC holds a window of it, and the server as much.
  int64_t ReceiveBytes() const { return 2 * this->resources().receive_window; }

  absl::Status ReadNext() {
    message_.Clear();
    read_timer_->Start();
    this->StartRead(&message_);
    return absl::OkStatus();
  }

 private:
  void OnReadDone(bool ok) final {
    if (!read_timer_->Stop()) return;  // The timer has finished the call.
    const bool is_first = !std::exchange(has_begun_, true);
    this->RunStep([&] {
      if (ok && is_first)
        return this->template ThenParse<Message>(message_,
                                                 [this] { return OnFirstMessage(message_); });
      return this->Then({.work = Work::kWrite, .if_busy = IfBusy::kProceed},
                        [=, this] { return ok ? TakeData() : TakeEnd(is_first); });
    });
  }

  // A read also fails on cancellation, which OnCancel may not have reported yet.
  absl::Status TakeEnd(bool is_first) {
    if (this->context().IsCancelled()) return absl::CancelledError();
    if (!is_first) return OnEndOfData();
    return Error(ErrorReason::kMalformedMessage, "the call ended before its first message");
  }

  absl::Status TakeData() {
    TS_RETURN_IF_ERROR(PassOnData());
    return ReadNext();
  }

  absl::Status PassOnData() {
    const wire::ReceivedBytes received(message_);
    this->resources().counts.received_bytes += received.cursor().size();
    std::optional<wire::ByteCursor> data = wire::DecodeDataRequest(received.cursor());
    std::shared_ptr<Ticket> for_parsing;
    Message parsed;
    if (!data) {
      TS_ASSIGN_OR_RETURN(const int64_t bytes,
                          wire::DecodedBytes(received.cursor(), *Message::descriptor()));
      for_parsing = this->engine().admission->Issue();
      TS_RETURN_IF_ERROR(for_parsing->Reserve({.memory_bytes = bytes}));
      TS_RETURN_IF_ERROR(wire::ParseRequest(message_, parsed));
      if (parsed.kind_case() != Message::kData) {
        return Error(ErrorReason::kMalformedMessage,
                     "every message after the first must hold data");
      }
      data.emplace(std::as_bytes(std::span(parsed.data())));
    }
    std::vector<wire::ByteCursor::Piece> pieces;
    while (!data->empty()) pieces.push_back(data->TakePiece(data->size()));
    return OnData(pieces);
  }

  // Dropping an unfinished file blocks.
  void OnDone() final {
    read_timer_.reset();
    this->Report();
    this->engine().scheduler.Post(Work::kWrite, [this] { delete this; });
  }

  void FailStalledRead() {
    this->Fail(
        Error(ErrorReason::kStalled, "no message arrived within the server's --stall-timeout"));
  }

  grpc::ByteBuffer message_;
  bool has_begun_ = false;
  std::optional<StallWatch::Timer> read_timer_{std::in_place, this->resources().stalls,
                                               [this] { FailStalledRead(); }};
};

}  // namespace tensorslice::server
