// What every reactor shares. A call is a StepChain, and each of its steps may also pass it on to a
// read, a write or the end. So Finish is called exactly once, and never with a write in flight.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <functional>
#include <optional>
#include <utility>

#include "call_record.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/message.h"
#include "wire/payload.h"
#include "wire/status.h"

namespace tensorslice::server {

// It is made with `new`, and deletes itself.
template <typename Reactor>
class Call : public Reactor, protected StepChain {
 protected:
  explicit Call(const IncomingCall& incoming)
      : StepChain({incoming.resources.engine, absl::FromChrono(incoming.context.deadline())}),
        incoming_(incoming),
        record_(incoming) {}

  Resources& resources() const { return incoming_.resources; }
  const grpc::CallbackServerContext& context() const { return incoming_.context; }

  // The constructor calls this to run the first step, if the caller may call and there is room.
  void Begin(const std::function<absl::Status()>& step) {
    constexpr int64_t kBytesOfAnyCall = 16 << 10;
    heartbeat_->Start();
    RunStep([&] {
      TS_RETURN_IF_ERROR(CheckToken(resources(), context(), incoming_.access));
      return Then({.memory_bytes = kBytesOfAnyCall}, step);
    });
  }

  // Runs `parse` on a thread that suits the size of `message`, once the memory that it takes as a
  // Message is reserved.
  template <typename Message>
  absl::Status ThenParse(const grpc::ByteBuffer& message, std::function<absl::Status()> parse) {
    constexpr size_t kMaxBriefBytes = 2048;
    resources().counts.received_bytes += static_cast<int64_t>(message.Length());
    return Then({message.Length() <= kMaxBriefBytes ? Work::kBrief : Work::kCompute},
                [this, &message, parse = std::move(parse)] {
                  TS_ASSIGN_OR_RETURN(const int64_t bytes,
                                      wire::DecodedBytes(wire::ReceivedBytes(message).cursor(),
                                                         *Message::descriptor()));
                  return Then({.memory_bytes = bytes}, parse);
                });
  }

  // These bracket each write. A client that does not take it in time has its call cancelled.
  void BeforeWrite(const grpc::ByteBuffer& message) {
    resources().counts.sent_bytes += static_cast<int64_t>(message.Length());
    heartbeat_.reset();
    write_timer_->Start();
  }
  void AfterWrite() { write_timer_->Stop(); }

  // Ends a call that has one reply.
  absl::Status FinishWith(grpc::ByteBuffer& reply, const grpc::ByteBuffer& message) {
    reply = message;
    BeforeWrite(reply);
    this->Finish(grpc::Status::OK);
    return absl::OkStatus();
  }

  void Fail(const absl::Status& error) final {
    record_.SetOutcome(error);
    BeforeWrite({});
    this->Finish(wire::ToGrpc(error));
  }

  // OnDone must call this, because the context is gone after it.
  void Report() {
    write_timer_.reset();
    record_.Report();
  }

 private:
  void OnCancel() override { std::stop_source(call().stop).request_stop(); }

  void OnDone() override {
    Report();
    delete this;
  }

  // Both reactions are brief, so gRPC need not change thread for them.
  bool InternalInlineable() override { return true; }

  void CancelStalledWrite() {
    record_.NoteStalledReader();
    incoming_.context.TryCancel();
  }

  const IncomingCall incoming_;
  CallRecord record_;
  std::optional<StallWatch::Timer> write_timer_{std::in_place, resources().stalls,
                                                [this] { CancelStalledWrite(); }};
  // It sends the headers of a call that is slow to answer, and so must end before the first write.
  std::optional<StallWatch::Timer> heartbeat_{std::in_place, resources().heartbeats,
                                              [this] { this->StartSendInitialMetadata(); }};
};

// A unary call that does one kind of work. `answer` takes the parsed Message to a StatusOr of the
// reply.
template <typename Message>
class OneStepCall final : public Call<grpc::ServerUnaryReactor> {
 public:
  template <typename Function>
  OneStepCall(const IncomingCall& incoming, Work work, const grpc::ByteBuffer* request,
              grpc::ByteBuffer* reply, Function answer)
      : Call(incoming) {
    const auto step = [=, this]() -> absl::Status {
      Message parsed;
      TS_RETURN_IF_ERROR(wire::ParseRequest(*request, parsed));
      TS_ASSIGN_OR_RETURN(const auto answered, answer(parsed));
      const grpc::ByteBuffer message = wire::Serialize(answered);
      TS_RETURN_IF_ERROR(
          call().ticket->Reserve({.memory_bytes = static_cast<int64_t>(message.Length())}));
      return FinishWith(*reply, message);
    };
    Begin([&] { return ThenParse<Message>(*request, [=, this] { return Then({work}, step); }); });
  }
};

}  // namespace tensorslice::server
