// One connection of the local transport. A connection carries one call at a time, and is that
// call's peer.
#pragma once

#include <sys/socket.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "server/call.h"
#include "tensorslice/v1/local.pb.h"
#include "wire/frames.h"

namespace tensorslice::server {

// One thread, the driver, calls Advance, and so runs all of a call's callbacks. The call may use
// its peer from any thread, which then sends what it can, and wakes the driver for the rest.
class LocalConnection final : private Peer {
 public:
  // `wake` makes the driver call Advance soon, and may be called on any thread, under a lock.
  LocalConnection(Resources& resources, io::File socket, std::function<void()> wake);

  // Does all that has become possible, given the `events` of epoll(7), which may be none. Returns
  // the events to wait for, or no value if the connection is over. Destroying it then may block.
  std::optional<uint32_t> Advance(uint32_t events) ABSL_LOCKS_EXCLUDED(mutex_);

  // The driver calls it several times a second, and then Advance.
  void CheckTimes(absl::Time now) ABSL_LOCKS_EXCLUDED(mutex_);

  // Both end the connection: the first after the present call, and the second by cancelling the
  // call.
  void CloseWhenIdle() ABSL_LOCKS_EXCLUDED(mutex_);
  void Cancel() override ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  // What the driver must tell the call next.
  enum class Event : uint8_t { kNone, kStart, kCancelled, kSucceeded, kFailed, kDone };
  enum class Awaited : uint8_t { kNothing, kRead, kWrite, kRange, kEnd };

  std::string_view Header(std::string_view name) const override;
  std::string Address() const override;
  absl::Time Deadline() const override { return deadline_; }
  absl::Status Cancellation() const override ABSL_LOCKS_EXCLUDED(mutex_);
  void Read(grpc::ByteBuffer& message) override ABSL_LOCKS_EXCLUDED(mutex_);
  void Write(const grpc::ByteBuffer& message, bool asks_for_range) override
      ABSL_LOCKS_EXCLUDED(mutex_);
  void Finish(const absl::Status& status, const grpc::ByteBuffer* last) override
      ABSL_LOCKS_EXCLUDED(mutex_);
  void SendHeartbeat() override {}  // CheckTimes sends one each second.
  bool ShouldAskForRange(int64_t bytes) const override ABSL_LOCKS_EXCLUDED(mutex_);
  std::span<std::byte> ClaimRange(int64_t bytes) override ABSL_LOCKS_EXCLUDED(mutex_);

  Event NextEvent() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Dispatch(Event event, Awaited awaited) ABSL_LOCKS_EXCLUDED(mutex_);

  // Each returns true once the part that it names has arrived.
  absl::StatusOr<bool> ReceiveCall() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<bool> ReceiveRange() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<bool> ReceiveRequest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<bool> ReceiveControl(wire::FrameKind kind, google::protobuf::Message& message)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Status AcceptMemory() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckRange() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AnswerWithoutRoute() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SkipRequests() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void QueueEnd(const absl::Status& status, const grpc::ByteBuffer* last)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Sends what it can, and has the driver tell the call once `awaited` is over.
  void Await(Awaited awaited) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Flush() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Ends the connection, and any call on it, with `cause`.
  void Abort(const absl::Status& cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Resources& resources_;
  const std::function<void()> wake_;
  ucred client_{};

  // Only the driver changes these, and only between calls.
  v1::LocalCall header_;
  const Route* route_ = nullptr;
  absl::Time deadline_ = absl::InfiniteFuture();
  Call* call_ = nullptr;

  mutable Mutex mutex_;
  wire::FrameSocket socket_ ABSL_GUARDED_BY(mutex_);
  bool is_advancing_ ABSL_GUARDED_BY(mutex_) = false;  // The driver needs no waking meanwhile.
  bool closes_when_idle_ ABSL_GUARDED_BY(mutex_) = false;
  bool has_said_closing_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status abort_cause_ ABSL_GUARDED_BY(mutex_);

  // A memory is mapped when a call first writes to it, which is after its token has been checked.
  std::optional<io::File> unmapped_memory_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<ClientMemories::Mapping> memory_ ABSL_GUARDED_BY(mutex_);
  int64_t memory_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool memory_came_last_ ABSL_GUARDED_BY(mutex_) = false;

  // The state of the present call.
  struct Progress {
    Awaited awaited = Awaited::kNothing;
    grpc::ByteBuffer* request = nullptr;  // The call's Read wants it here.
    bool has_last_request = false;
    bool knows_of_abort = false;
    int64_t range_offset = 0;
    int64_t range_bytes = 0;
    int64_t placed_bytes = 0;
    std::optional<absl::Time> next_heartbeat;
  };
  Progress progress_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice::server
