#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace tensorslice::server {

// A transport's end of one call, which lasts until the call's OnDone has returned. A peer's methods
// may be called on any thread, and do not block. At most one Read or Write is outstanding at a
// time.
class Peer {
 public:
  // Returns an empty text if the call has no such header.
  virtual std::string_view Header(std::string_view name) const = 0;
  virtual std::string Address() const = 0;
  virtual absl::Time Deadline() const = 0;

  // Returns why the transport has given the call up, or OK if it has not.
  virtual absl::Status Cancellation() const = 0;

  // The call's OnRead and OnWritten answer these two, and `message` lasts until then.
  virtual void Read(grpc::ByteBuffer& message) = 0;
  virtual void Write(const grpc::ByteBuffer& message, bool asks_for_range) = 0;

  // Sends `last`, unless it is null, and `status`. A Read may be outstanding, but no Write. The
  // call's OnDone follows, and never from within this.
  virtual void Finish(const absl::Status& status, const grpc::ByteBuffer* last) = 0;

  // Makes whatever is outstanding fail, and tells the call's OnCancel.
  virtual void Cancel() = 0;

  // Shows the client that a call which has not written yet is alive.
  virtual void SendHeartbeat() = 0;

  // A local client can name a range of its own memory for results. Returns whether it might do so
  // for results of `bytes`, if a Write asked it.
  virtual bool ShouldAskForRange(int64_t /*bytes*/) const { return false; }

  // Returns `bytes` of that range, or none. If the call succeeds, the client is told to look there.
  virtual std::span<std::byte> ClaimRange(int64_t /*bytes*/) { return {}; }

 protected:
  ~Peer() = default;
};

}  // namespace tensorslice::server
