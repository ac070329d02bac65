// The messages of one call, apart from how they travel (transport.h). Every call has the same form:
// the client sends all its messages, and then reads all the replies.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/client.h"
#include "tensorslice/internal/buffer_pool.h"

namespace tensorslice::client {

struct Method {
  const char* path = "";  // Such as "/tensorslice.v1.ComputeService/Run".
  bool is_unary = true;
  // Whether the call may be repeated when nobody knows if the last attempt took effect.
  bool is_repeatable = true;
};

// Produces the requests of a call and consumes its replies, over one or more attempts. Not
// thread-safe. An error from any method ends the call with that error.
class Conversation {
 public:
  struct Request {
    grpc::ByteBuffer message;
    bool last = true;
  };

  virtual ~Conversation() = default;

  // These describe the method that the present attempt calls.
  const char* method() const { return method_.path; }
  bool is_unary() const { return method_.is_unary; }
  bool is_repeatable() const { return method_.is_repeatable; }

  const Progress& progress() const { return progress_; }

  // Conversations in different lanes do not share a connection.
  int lane() const { return lane_; }

  // Starts an attempt, which must call SetRequests. A later attempt carries on where the last one
  // stopped.
  virtual absl::Status Begin() = 0;

  // Returns the attempt's next message. Must not be called after the `last` message.
  absl::StatusOr<Request> NextRequest();

  // Consumes the next reply.
  virtual absl::Status OnReply(const grpc::ByteBuffer& reply) = 0;

  // Consumes results that a local server has written to the start of `memory`.
  virtual absl::Status OnPlaced(std::span<const std::byte> /*memory*/) { return absl::OkStatus(); }

  // Called when the server has ended the call with OK. Fails if replies are missing all the same.
  virtual absl::Status End() = 0;

  // If another kind of attempt would avoid this error of the server's, arranges for Begin to make
  // that kind and returns true. The call then tries again at once.
  virtual bool AdaptToError(const absl::Status& /*error*/) { return false; }

 protected:
  // `buffers` must outlive the conversation.
  explicit Conversation(const BufferPool& buffers) : buffers_(buffers) {}

  // Sets what NextRequest yields: `first`, and then the bytes of `tensors` as data messages.
  void SetRequests(const Method& method, grpc::ByteBuffer first,
                   std::vector<TensorView> tensors = {});

  Progress progress_;
  int lane_ = 0;

 private:
  absl::StatusOr<SharedBytes> TakeData();

  const BufferPool& buffers_;
  Method method_;
  grpc::ByteBuffer first_;
  std::vector<TensorView> tensors_;
  size_t next_tensor_ = 0;
  int64_t taken_bytes_ = 0;  // How much of the tensor at `next_tensor_` has been taken.
};

}  // namespace tensorslice::client
