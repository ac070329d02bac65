// What every reactor shares.
//
// A call is a chain of steps, of which one runs at a time, each on the pool that suits it. A step
// either returns an error, which finishes the call, or passes the call on (to another step, the
// queue, a read, a write or the end) as the last thing it does, since the call may then be deleted
// at any moment. So Finish is called exactly once, and never with a write in flight.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "call_record.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/message.h"
#include "wire/payload.h"
#include "wire/status.h"

namespace tensorslice::server {

// A request up to this size is parsed on gRPC's thread, in less time than waking another takes.
inline bool IsShort(const grpc::ByteBuffer& message) { return message.Length() <= 2048; }

// Made with `new`; deletes itself.
template <typename Reactor>
class Call : public Reactor {
 protected:
  explicit Call(const Arrival& arrival)
      : resources_(arrival.resources), context_(arrival.context), record_(arrival) {}

  Resources& resources() const { return resources_; }
  const grpc::CallbackServerContext& context() const { return context_; }
  const std::shared_ptr<Admission::Ticket>& ticket() const { return ticket_; }

  // Requested when the client cancels, goes away, or its deadline passes.
  std::stop_token stop_token() const { return stop_.get_token(); }

  // From the constructor: runs the first step, if the caller may call and there is room for it.
  void Begin(absl::FunctionRef<absl::Status()> step) {
    constexpr int64_t kBytesOfAnyCall = 16 << 10;
    heartbeat_->Start();
    Do([&]() -> absl::Status {
      TS_RETURN_IF_ERROR(record_.CheckToken());
      TS_RETURN_IF_ERROR(Reserve(kBytesOfAnyCall));
      return step();
    });
  }

  // Runs `step` on this thread, unless nobody wants its result any more.
  void Do(absl::FunctionRef<absl::Status()> step) {
    const bool unwanted =
        stop_.stop_requested() || context_.deadline() <= std::chrono::system_clock::now();
    const absl::Status status = unwanted ? absl::CancelledError() : CatchExceptions(step);
    if (!status.ok()) Fail(status);
  }

  // Runs `step` on `pool`. Returns OK, so that a step can end with `return Then(...)`.
  template <typename Step>
  absl::Status Then(Pool pool, const Step& step) {
    resources_.scheduler.Post(pool, [this, step] { Do(step); });
    return absl::OkStatus();
  }

  // Like Then, for a call that has not been admitted yet.
  template <typename Step>
  absl::Status ThenUnlessSwamped(Pool pool, const Step& step) {
    if (resources_.scheduler.Backlog(pool) < absl::Seconds(1)) return Then(pool, step);
    return Overload(pool == Pool::kIo ? "its storage is not keeping up" : "its threads are busy");
  }

  // Runs `step`, which parses `message`, once the memory for that is reserved.
  template <typename Request, typename Step>
  absl::Status ThenParse(const grpc::ByteBuffer& message, const Step& step) {
    resources_.counts.received_bytes += static_cast<int64_t>(message.Length());
    const auto reserve_and_parse = [this, &message, step]() -> absl::Status {
      TS_ASSIGN_OR_RETURN(
          const int64_t bytes,
          wire::DecodedBytes(wire::ReceivedBytes(message).cursor(), *Request::descriptor()));
      TS_RETURN_IF_ERROR(Reserve(bytes));
      return step();
    };
    return IsShort(message) ? reserve_and_parse()
                            : ThenUnlessSwamped(Pool::kCompute, reserve_and_parse);
  }

  // Runs `step`, which only posts tasks to `pool`, once the call has had its turn and has `bytes`
  // more.
  template <typename Step>
  absl::Status ThenInTurn(Pool pool, int64_t bytes, const Step& step) {
    const auto done = [this, step, since = absl::Now()](const absl::Status& status) {
      resources_.metrics.CountQueueWait(absl::Now() - since);
      status.ok() ? Do(step) : Fail(status);
    };
    const auto backlog = [this, pool] { return resources_.scheduler.Backlog(pool); };
    resources_.admission->Await(
        {ticket_, bytes, absl::FromChrono(context_.deadline()), stop_token(), backlog, done});
    return absl::OkStatus();
  }

  // Adds to the memory that the call may use, now or never.
  absl::Status Reserve(int64_t bytes) { return resources_.admission->Reserve(*ticket_, bytes); }

  // Bracket each write. A client that does not take it in time has its call cancelled.
  void BeforeWrite(const grpc::ByteBuffer& message) {
    resources_.counts.sent_bytes += static_cast<int64_t>(message.Length());
    heartbeat_.reset();
    write_timer_->Start();
  }
  void AfterWrite() { write_timer_->Stop(); }

  // Ends a call that has one reply.
  absl::Status Reply(grpc::ByteBuffer& reply, const grpc::ByteBuffer& message) {
    reply = message;
    BeforeWrite(reply);
    this->Finish(grpc::Status::OK);
    return absl::OkStatus();
  }

  void Fail(const absl::Status& error) {
    record_.SetOutcome(error);
    heartbeat_.reset();
    write_timer_->Start();
    this->Finish(wire::ToGrpc(error));
  }

  // From OnDone, after which the context is gone.
  void Close() {
    write_timer_.reset();
    record_.Report();
  }

 private:
  void OnCancel() override { stop_.request_stop(); }

  void OnDone() override {
    Close();
    delete this;
  }

  // Both reactions are brief, so gRPC need not change thread for them.
  bool InternalInlineable() override { return true; }

  Resources& resources_;
  grpc::CallbackServerContext& context_;
  CallRecord record_;
  const std::shared_ptr<Admission::Ticket> ticket_ = resources_.admission->Issue();
  std::stop_source stop_;
  std::optional<StallWatch::Timer> write_timer_{std::in_place, resources_.stalls, [this] {
                                                  record_.NoteStalledReader();
                                                  context_.TryCancel();
                                                }};
  // Sends the headers of a call that is slow to answer. It must end before the first write does.
  std::optional<StallWatch::Timer> heartbeat_{std::in_place, resources_.heartbeats,
                                              [this] { this->StartSendInitialMetadata(); }};
};

// A unary call of one step, on an I/O thread if `blocks`. `answer` takes the parsed Request to a
// StatusOr of the reply.
template <typename Request, typename Function>
class OneStepCall final : public Call<grpc::ServerUnaryReactor> {
 public:
  OneStepCall(const Arrival& arrival, bool blocks, const grpc::ByteBuffer& request,
              grpc::ByteBuffer& reply, Function answer)
      : Call(arrival) {
    const auto step = [this, &request, &reply, answer]() -> absl::Status {
      Request parsed;
      TS_RETURN_IF_ERROR(wire::ParseRequest(request, parsed));
      TS_ASSIGN_OR_RETURN(const auto answered, answer(parsed));
      const grpc::ByteBuffer message = wire::Serialize(answered);
      TS_RETURN_IF_ERROR(Reserve(static_cast<int64_t>(message.Length())));
      return Reply(reply, message);
    };
    Begin([&] {
      return ThenParse<Request>(
          request, [=, this] { return blocks ? ThenUnlessSwamped(Pool::kIo, step) : step(); });
    });
  }
};

template <typename Request, typename Function>
grpc::ServerUnaryReactor* Answer(const Arrival& arrival, bool blocks,
                                 const grpc::ByteBuffer& request, grpc::ByteBuffer& reply,
                                 Function answer) {
  return new OneStepCall<Request, Function>(arrival, blocks, request, reply, answer);
}

}  // namespace tensorslice::server
