#include "conversation.h"

#include <algorithm>

#include "tensorslice/internal/status_macros.h"
#include "wire/payload.h"

namespace tensorslice::client {

void Conversation::Say(std::string method, grpc::ByteBuffer first, std::deque<TensorView> tensors) {
  method_ = std::move(method);
  first_.Swap(&first);
  tensors_ = std::move(tensors);
  std::erase_if(tensors_, [](const TensorView& tensor) { return tensor.bytes().empty(); });
  for (const TensorView& tensor : tensors_) progress_.to_send += tensor.spec().byte_count();
}

absl::StatusOr<Conversation::Request> Conversation::NextRequest() {
  Request request;
  if (first_.Valid()) {
    request.message.Swap(&first_);
  } else {
    TS_ASSIGN_OR_RETURN(const SharedBytes data, TakeData());
    progress_.sent += std::ssize(data.bytes);
    request.message = wire::EncodeDataRequest(data);
  }
  request.last = tensors_.empty();
  return request;
}

// The bytes are copied, since gRPC may hold a message for longer than the caller lends its memory.
absl::StatusOr<SharedBytes> Conversation::TakeData() {
  const TensorView& tensor = tensors_.front();
  const int64_t left = tensor.spec().byte_count() - taken_bytes_;
  TS_ASSIGN_OR_RETURN(SharedBytes data, buffers_.Acquire(std::min(left, buffers_.buffer_bytes())));
  tensor.ReadDense(taken_bytes_, data.bytes);
  taken_bytes_ += std::ssize(data.bytes);
  if (std::ssize(data.bytes) == left) {
    tensors_.pop_front();
    taken_bytes_ = 0;
  }
  return data;
}

Question::Question(const BufferPool& buffers, std::string method, const grpc::ByteBuffer& request,
                   std::deque<TensorView> tensors)
    : Conversation(buffers) {
  Say(std::move(method), request, std::move(tensors));
}

absl::Status Question::OnReply(const grpc::ByteBuffer& reply) {
  reply_ = reply;
  return absl::OkStatus();
}

absl::Status Question::End() {
  if (reply_.Valid()) return absl::OkStatus();
  return Error(ErrorReason::kMalformedMessage, "the server sent no reply");
}

}  // namespace tensorslice::client
