// Whole messages, to and from gRPC's buffers. Calls use raw buffers, so that bytes which do not
// parse get an error of ours, and so that tensor data can bypass the generated code (payload.h).
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <string>

#include "absl/status/statusor.h"

namespace tensorslice::wire {

grpc::ByteBuffer Serialize(const google::protobuf::Message& message);

// Parses `buffer` into `message`. Ignores unknown fields, so that an old client works with a new
// server.
absl::Status ParseMessage(const grpc::ByteBuffer& buffer, google::protobuf::Message& message);

// Parses `buffer` into `message`. Refuses unknown fields at any depth, so that an old server
// never ignores a new option.
absl::Status ParseRequest(const grpc::ByteBuffer& buffer, google::protobuf::Message& message);

}  // namespace tensorslice::wire
