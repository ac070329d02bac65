#include "wire/message.h"

#include <grpc/slice.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <memory>
#include <string>
#include <tuple>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/payload.h"

namespace tensorslice::wire {

grpc::ByteBuffer Serialize(const google::protobuf::Message& message) {
  grpc_slice bytes = grpc_slice_malloc(message.ByteSizeLong());
  std::ignore = message.SerializeWithCachedSizesToArray(GRPC_SLICE_START_PTR(bytes));
  const grpc::Slice slice(bytes, grpc::Slice::STEAL_REF);
  return {&slice, 1};
}

absl::Status ParseMessage(const grpc::ByteBuffer& buffer, google::protobuf::Message& message) {
  grpc::ByteBuffer shared = buffer;  // This shares the bytes rather than copying them.
  grpc::ProtoBufferReader reader(&shared);
  if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return Error(ErrorReason::kMalformedMessage, "the %d bytes received do not parse as a %s",
               buffer.Length(), std::string(message.GetDescriptor()->full_name()));
}

absl::Status ParseRequest(const grpc::ByteBuffer& buffer, google::protobuf::Message& message) {
  TS_RETURN_IF_ERROR(
      SurveyRequest(ReceivedBytes(buffer).cursor(), *message.GetDescriptor()).status());
  return ParseMessage(buffer, message);
}

}  // namespace tensorslice::wire
