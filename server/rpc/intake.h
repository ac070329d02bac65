#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "call.h"

namespace tensorslice::server {

// The reading half of Exchange and Upload: a first message, data, and then a half-close. The hooks
// are steps. `Base` is a Call, and `Request` has the oneof field `data`.
template <typename Base, typename Request>
class Intake : public Base {
 protected:
  explicit Intake(const Arrival& arrival) : Base(arrival) {}

  // Only parses. Passes the call on, to reach ReadNext in the end.
  virtual absl::Status OnFirstMessage(const grpc::ByteBuffer& message) = 0;

  // On an I/O thread. Does not pass the call on.
  virtual absl::Status OnData(std::span<const wire::ByteCursor::Piece> pieces) = 0;

  // On an I/O thread. Passes the call on.
  virtual absl::Status OnEndOfData() = 0;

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
    this->Do([&] { return ok ? TakeMessage(is_first) : TakeEnd(is_first); });
  }

  absl::Status TakeMessage(bool is_first) {
    if (!is_first) return this->Then(Pool::kIo, [this] { return TakeData(); });
    return this->template ThenParse<Request>(message_, [this] { return OnFirstMessage(message_); });
  }

  // A read also fails on cancellation, which OnCancel may not have reported yet.
  absl::Status TakeEnd(bool is_first) {
    return this->Then(Pool::kIo, [this, is_first] {
      if (this->context().IsCancelled()) return absl::CancelledError();
      if (!is_first) return OnEndOfData();
      return Error(ErrorReason::kMalformedMessage, "the call ended before its first message");
    });
  }

  absl::Status TakeData() {
    TS_RETURN_IF_ERROR(PassOnData());
    return ReadNext();
  }

  absl::Status PassOnData() {
    const wire::ReceivedBytes received(message_);
    this->resources().counts.received_bytes += received.cursor().size();
    std::optional<wire::ByteCursor> data = wire::DecodeDataRequest(received.cursor());
    Request request;
    if (!data) {
      TS_ASSIGN_OR_RETURN(const int64_t bytes,
                          wire::DecodedBytes(received.cursor(), *Request::descriptor()));
      const auto for_parsing = this->resources().admission->Issue();
      TS_RETURN_IF_ERROR(this->resources().admission->Reserve(*for_parsing, bytes));
      TS_RETURN_IF_ERROR(wire::ParseRequest(message_, request));
      if (request.kind_case() != Request::kData) {
        return Error(ErrorReason::kMalformedMessage,
                     "every message after the first must hold data");
      }
      data.emplace(std::as_bytes(std::span(request.data())));
    }
    std::vector<wire::ByteCursor::Piece> pieces;
    while (!data->empty()) pieces.push_back(data->TakePiece(data->size()));
    return OnData(pieces);
  }

  // Dropping an unfinished file blocks.
  void OnDone() final {
    read_timer_.reset();
    this->Close();
    this->resources().scheduler.Post(Pool::kIo, [this] { delete this; });
  }

  grpc::ByteBuffer message_;
  bool has_begun_ = false;
  std::optional<StallWatch::Timer> read_timer_{
      std::in_place, this->resources().stalls, [this] {
        this->Fail(
            Error(ErrorReason::kStalled, "no message arrived within the server's --stall-timeout"));
      }};
};

}  // namespace tensorslice::server
