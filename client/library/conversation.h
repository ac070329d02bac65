// What is said in one call, apart from how it travels. Every call has the same form: the client
// sends all its messages, and then reads all the replies.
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
  bool is_repeatable = true;  // Even if nobody knows whether the last attempt took effect.
};

// One thread at a time. An error from any method ends the call with that error.
class Conversation {
 public:
  struct Request {
    grpc::ByteBuffer message;
    bool last = true;
  };

  virtual ~Conversation() = default;

  // Of the present attempt.
  const char* method() const { return method_.path; }
  bool is_unary() const { return method_.is_unary; }
  bool is_repeatable() const { return method_.is_repeatable; }
  const Progress& progress() const { return progress_; }

  // Starts an attempt. A later one carries on where the last has stopped.
  virtual absl::Status Begin() = 0;
  absl::StatusOr<Request> NextRequest();
  virtual absl::Status OnReply(const grpc::ByteBuffer& reply) = 0;

  // The server has said OK. Fails if replies are missing all the same.
  virtual absl::Status End() = 0;

  // Whether another attempt, made at once, would avoid this error of the server's.
  virtual bool HasRemedyFor(const absl::Status& /*error*/) { return false; }

 protected:
  // `buffers` must outlive the conversation.
  explicit Conversation(const BufferPool& buffers) : buffers_(buffers) {}

  // Sets what NextRequest yields: `first`, and then the bytes of `tensors` as data messages.
  void Say(const Method& method, grpc::ByteBuffer first, std::vector<TensorView> tensors = {});

  Progress progress_;

 private:
  absl::StatusOr<SharedBytes> TakeData();

  const BufferPool& buffers_;
  Method method_;
  grpc::ByteBuffer first_;
  std::vector<TensorView> tensors_;
  size_t next_tensor_ = 0;
  int64_t taken_bytes_ = 0;  // Of that one.
};

// A conversation with exactly one reply.
class Question final : public Conversation {
 public:
  Question(const BufferPool& buffers, const Method& method, const grpc::ByteBuffer& request,
           std::vector<TensorView> tensors);

  absl::Status Begin() override;
  absl::Status OnReply(const grpc::ByteBuffer& reply) override;
  absl::Status End() override;

  const grpc::ByteBuffer& reply() const { return reply_; }

 private:
  const Method asked_;
  const grpc::ByteBuffer request_;
  const std::vector<TensorView> data_;
  grpc::ByteBuffer reply_;
};

}  // namespace tensorslice::client
