// What is said in one call, apart from how it travels. Every call has the same form: the client
// sends all its messages, and then reads all the replies.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <cstdint>
#include <deque>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "tensorslice/client.h"
#include "tensorslice/internal/buffer_pool.h"

namespace tensorslice::client {

// One thread at a time. An error from any method ends the call with that error.
class Conversation {
 public:
  struct Request {
    grpc::ByteBuffer message;
    bool last = true;
  };

  virtual ~Conversation() = default;

  // Such as "/tensorslice.v1.ComputeService/Run".
  const std::string& method() const { return method_; }
  const Progress& progress() const { return progress_; }

  // Starts the first attempt, or another one if CanResume.
  virtual absl::Status Begin() { return absl::OkStatus(); }
  virtual absl::StatusOr<Request> NextRequest();
  virtual absl::Status OnReply(const grpc::ByteBuffer& reply) = 0;

  // The server has said OK. Fails if replies are missing all the same.
  virtual absl::Status End() = 0;

  // Whether another attempt can carry on where a broken one stopped.
  virtual bool CanResume() const { return false; }

 protected:
  // `buffers` must outlive the conversation.
  explicit Conversation(const BufferPool& buffers) : buffers_(buffers) {}

  // Sets what NextRequest yields: `first`, and then the bytes of `tensors` as data messages.
  void Say(std::string method, grpc::ByteBuffer first, std::deque<TensorView> tensors = {});

  Progress progress_;

 private:
  absl::StatusOr<SharedBytes> TakeData();

  const BufferPool& buffers_;
  std::string method_;
  grpc::ByteBuffer first_;
  std::deque<TensorView> tensors_;
  int64_t taken_bytes_ = 0;  // Of the front tensor.
};

// A conversation with exactly one reply.
class Question final : public Conversation {
 public:
  Question(const BufferPool& buffers, std::string method, const grpc::ByteBuffer& request,
           std::deque<TensorView> tensors);

  absl::Status OnReply(const grpc::ByteBuffer& reply) override;
  absl::Status End() override;

  const grpc::ByteBuffer& reply() const { return reply_; }

 private:
  grpc::ByteBuffer reply_;
};

}  // namespace tensorslice::client
