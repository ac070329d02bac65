// What all calls share, whatever carries them. A call is a StepChain, and each of its steps may
// also pass it on to a read, a write or the end. So it finishes exactly once, and never during a
// write.
#pragma once

#include <google/protobuf/message.h>

#include <atomic>
#include <optional>
#include <span>

#include "server/peer.h"
#include "server/resources.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/payload.h"

namespace tensorslice::server {

class Call;
struct Route;

// A call as its transport hands it over. The references outlive the call.
struct IncomingCall {
  Resources& resources;
  const Route& route;
  Peer& peer;
};

// A row of the table of calls.
struct Route {
  // The .proto files give the rest of such a row.
  Route(const char* called, Access needed, Call* (*maker)(const IncomingCall&));

  // A call of HTTP only reads, has no messages, and has all the paths that start with `prefix`.
  Route(const char* called, const char* prefix, Call* (*maker)(const IncomingCall&))
      : method(called), access(Access::kRead), make(maker), path(prefix) {}

  bool is_for_http() const { return declaration == nullptr; }

  const char* method;
  Access access;
  Call* (*make)(const IncomingCall&);
  const google::protobuf::MethodDescriptor* declaration = nullptr;
  std::string path;  // Such as "/tensorslice.v1.ComputeService/Run".
};

template <typename SomeCall>
Call* NewCall(const IncomingCall& incoming) {
  return new SomeCall(incoming);
}

std::vector<Route> ComputeRoutes();
std::vector<Route> StoreRoutes();
std::vector<Route> WebRoutes();

// Returns the whole table, which lasts as long as the process.
std::span<const Route> Routes();

// Counts and logs a call that has ended, with the outcome that its client saw.
void ReportCall(const IncomingCall& call, absl::Time start, absl::Status outcome);

// A transport makes one with Route::make, and calls Start. A call deletes itself after OnDone.
class Call : protected StepChain {
 public:
  virtual ~Call();

  // Reads the request, if the caller may call and there is room.
  void Start();

  // A transport that gathers messages itself calls this before it allocates for one.
  absl::Status ReserveForMessage(int64_t bytes);

  // The transport answers the peer's methods with these, on any thread. `ok` is false after the
  // last message.
  void OnRead(bool ok);
  void OnWritten(bool ok);
  void OnCancel() { std::stop_source(call().stop).request_stop(); }
  void OnDone();

 protected:
  explicit Call(const IncomingCall& incoming);

  Resources& resources() const { return incoming_.resources; }
  Peer& peer() const { return incoming_.peer; }

  // The first step, on a thread that suits the request's size. The memory that parsing
  // takes is reserved by then.
  virtual absl::Status OnRequest() = 0;

  // Parses the first message. Call it once, in that step or a later one.
  absl::Status TakeRequest(google::protobuf::Message& request);

  // ReadNext leads to one of these, on a thread for Work::kWrite. Only the second passes the call
  // on.
  virtual absl::Status OnData(std::span<const wire::ByteCursor::Piece> /*pieces*/) { std::abort(); }
  virtual absl::Status OnEndOfData() { std::abort(); }

  // Write leads here. `ok` is false if the client has gone.
  virtual void AfterWrite(bool /*ok*/) {}

  // Returns what to reserve before reading data: the transport holds a window, and the call as
  // much.
  int64_t ReceiveBytes() const { return 2 * resources().receive_window; }

  // Each of these passes the call on. A client that is too slow for one has its call ended.
  absl::Status ReadNext();
  void Write(const grpc::ByteBuffer& message, bool asks_for_range = false);
  absl::Status FinishWith(const grpc::ByteBuffer& last);
  void Fail(const absl::Status& error) final;

 private:
  static constexpr int64_t kBytesOfAnyCall = 16 << 10;

  absl::StatusOr<int64_t> SurveyReceived() const;
  absl::Status AdmitRequest();
  absl::Status PassOnData();
  void BeginWriting(const grpc::ByteBuffer& message);
  void OnStall();

  const IncomingCall incoming_;
  const absl::Time start_ = absl::Now();
  absl::Status outcome_;
  grpc::ByteBuffer received_;
  grpc::ByteBuffer sending_;
  int64_t largest_message_ = kBytesOfAnyCall / 2;  // The ticket covers one of this size.
  bool has_request_ = false;
  std::atomic<bool> is_writing_ = false;
  std::atomic<bool> reader_stalled_ = false;
  std::optional<StallWatch::Timer> stall_timer_;
  std::optional<StallWatch::Timer> heartbeat_;  // Destroyed before the first write.
};

}  // namespace tensorslice::server
