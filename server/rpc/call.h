// What every reactor shares.
//
// A call is a chain of steps, of which one runs at a time, each on the pool that suits it. A step
// either returns an error, which finishes the call, or passes the call on (to another step, a read,
// a write or Finish) as the last thing it does, since the call may then be deleted at any moment.
// So Finish is called exactly once, and never with a write in flight.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <stop_token>
#include <utility>

#include "absl/functional/function_ref.h"
#include "services.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/message.h"
#include "wire/payload.h"
#include "wire/status.h"

namespace tensorslice::server {

// Made with `new`; deletes itself.
template <typename Reactor>
class Call : public Reactor {
 protected:
  explicit Call(Resources& resources) : resources_(resources) {}

  Resources& resources() const { return resources_; }

  // Requested when the client cancels, goes away, or its deadline passes.
  std::stop_token stop_token() const { return stop_.get_token(); }

  void Fail(const absl::Status& error) { this->Finish(wire::ToGrpc(error)); }

  // Runs `step` on this thread.
  void Do(absl::FunctionRef<absl::Status()> step) {
    const absl::Status status =
        stop_.stop_requested() ? absl::CancelledError() : CatchExceptions(step);
    if (!status.ok()) Fail(status);
  }

  // Runs `step` on `pool`. Returns OK, so that a step can end with `return Then(...)`.
  template <typename Step>
  absl::Status Then(Pool pool, const Step& step) {
    resources_.scheduler.Post(pool, [this, step] { Do(step); });
    return absl::OkStatus();
  }

  // Like Then, from a reaction.
  template <typename Step>
  void Post(Pool pool, const Step& step) {
    Do([&] { return Then(pool, step); });
  }

  // Runs a step that only parses `message` and passes the call on, from a reaction. For a short
  // message that takes less time than waking another thread would.
  template <typename Step>
  void PostParsing(const grpc::ByteBuffer& message, const Step& step) {
    constexpr size_t kShortMessageBytes = 2048;
    message.Length() <= kShortMessageBytes ? Do(step) : Post(Pool::kCompute, step);
  }

 private:
  void OnCancel() override { stop_.request_stop(); }
  void OnDone() override { delete this; }

  Resources& resources_;
  std::stop_source stop_;
};

// A unary call of one step, on `pool`. `answer` takes the parsed Request to a StatusOr of the
// reply.
template <typename Request, typename Function>
grpc::ServerUnaryReactor* Answer(Resources& resources, Pool pool, const grpc::ByteBuffer& request,
                                 grpc::ByteBuffer& reply, Function answer) {
  struct OneStepCall final : Call<grpc::ServerUnaryReactor> {
    explicit OneStepCall(Resources& shared) : Call(shared) {}
    using Call::Post;
  };
  auto* call = new OneStepCall(resources);
  call->Post(pool, [call, &request, &reply, answer]() -> absl::Status {
    Request parsed;
    TS_RETURN_IF_ERROR(wire::ParseRequest(request, parsed));
    TS_ASSIGN_OR_RETURN(const auto answered, answer(parsed));
    reply = wire::Serialize(answered);
    call->Finish(grpc::Status::OK);
    return absl::OkStatus();
  });
  return call;
}

// The reading half of Exchange and Upload: a first message, data, and then a half-close. The hooks
// are steps. `Base` is a Call, and `Request` has the oneof field `data`.
template <typename Base, typename Request>
class Intake : public Base {
 protected:
  Intake(Resources& resources, grpc::CallbackServerContext& context)
      : Base(resources), context_(context) {}

  // Only parses. Passes the call on, to reach ReadNext in the end.
  virtual absl::Status OnFirstMessage(const grpc::ByteBuffer& message) = 0;

  // On an I/O thread. Does not pass the call on.
  virtual absl::Status OnData(std::span<const std::byte> bytes) = 0;

  // On an I/O thread. Passes the call on.
  virtual absl::Status OnEndOfData() = 0;

  absl::Status ReadNext() {
    this->StartRead(&message_);
    return absl::OkStatus();
  }

 private:
  void OnReadDone(bool ok) final {
    const bool is_first = !std::exchange(has_begun_, true);
    if (ok && is_first) {
      this->PostParsing(message_, [this] { return OnFirstMessage(message_); });
    } else if (ok) {
      this->Post(Pool::kIo, [this] { return TakeData(); });
    } else if (is_first) {
      this->Fail(Error(ErrorReason::kMalformedMessage, "the call ended before its first message"));
    } else {
      // A read also fails on cancellation, which OnCancel may not have reported yet.
      this->Post(Pool::kIo, [this] {
        return context_.IsCancelled() ? absl::CancelledError() : OnEndOfData();
      });
    }
  }

  absl::Status TakeData() {
    const wire::ReceivedBytes received(message_);
    std::optional<wire::ByteCursor> data = wire::DecodeDataRequest(received.cursor());
    Request request;
    if (!data) {
      TS_RETURN_IF_ERROR(wire::ParseRequest(message_, request));
      if (request.kind_case() != Request::kData) {
        return Error(ErrorReason::kMalformedMessage,
                     "every message after the first must hold data");
      }
      data.emplace(std::as_bytes(std::span(request.data())));
    }
    while (!data->empty()) TS_RETURN_IF_ERROR(OnData(data->TakePiece(data->size())));
    return ReadNext();
  }

  // Dropping an unfinished file blocks.
  void OnDone() final {
    this->resources().scheduler.Post(Pool::kIo, [this] { delete this; });
  }

  grpc::CallbackServerContext& context_;
  grpc::ByteBuffer message_;
  bool has_begun_ = false;
};

}  // namespace tensorslice::server
