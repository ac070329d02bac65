#include "conversation.h"

#include <algorithm>
#include <cassert>

#include "tensorslice/internal/status_macros.h"
#include "wire/payload.h"

namespace tensorslice::client {

void Conversation::SetRequests(const Method& method, grpc::ByteBuffer first,
                               std::vector<TensorView> tensors) {
  method_ = method;
  next_tensor_ = 0;
  taken_bytes_ = 0;
  progress_.to_send = progress_.sent;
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
  request.last = next_tensor_ == tensors_.size();
  return request;
}

// The bytes are copied, since gRPC may hold a message for longer than the caller lends its memory.
absl::StatusOr<SharedBytes> Conversation::TakeData() {
  assert(next_tensor_ < tensors_.size());
  const TensorView& tensor = tensors_[next_tensor_];
  const int64_t left = tensor.spec().byte_count() - taken_bytes_;
  TS_ASSIGN_OR_RETURN(SharedBytes data, buffers_.Acquire(std::min(left, buffers_.buffer_bytes())));
  tensor.ReadDense(taken_bytes_, data.bytes);
  taken_bytes_ += std::ssize(data.bytes);
  if (std::ssize(data.bytes) == left) {
    ++next_tensor_;
    taken_bytes_ = 0;
  }
  return data;
}

}  // namespace tensorslice::client
