#include "wire/message.h"

#include <grpc/slice.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <memory>
#include <string>
#include <tuple>

#include "tensorslice/batch.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/v1/compute.pb.h"

namespace tensorslice::wire {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

std::string TypeName(const Message& message) {
  return std::string(message.GetDescriptor()->full_name());
}

// Adds the position to an error about one entry of a batch's lists.
absl::Status WithEntryPosition(const absl::Status& status, const FieldDescriptor& list,
                               int position, int count) {
  if (list.message_type() == v1::Operation::descriptor()) {
    return BlameOperation(status, position, count);
  }
  if (list.message_type() == v1::Source::descriptor()) return BlameSource(status, position, count);
  return status;
}

absl::Status RefuseUnknownFields(const Message& message) {
  const auto [descriptor, reflection] = std::pair(message.GetDescriptor(), message.GetReflection());
  if (const auto& unknown = reflection->GetUnknownFields(message); !unknown.empty()) {
    return Error(ErrorReason::kMalformedMessage,
                 "unknown field %d in %s; is the server older than the client?",
                 unknown.field(0).number(), TypeName(message));
  }
  for (int i = 0; i < descriptor->field_count(); ++i) {
    const FieldDescriptor* field = descriptor->field(i);
    if (field->message_type() == nullptr) continue;
    if (field->is_repeated()) {
      const int count = reflection->FieldSize(message, field);
      for (int entry = 0; entry < count; ++entry) {
        const absl::Status status =
            RefuseUnknownFields(reflection->GetRepeatedMessage(message, field, entry));
        if (!status.ok()) return WithEntryPosition(status, *field, entry, count);
      }
    } else if (reflection->HasField(message, field)) {
      TS_RETURN_IF_ERROR(RefuseUnknownFields(reflection->GetMessage(message, field)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

grpc::ByteBuffer Serialize(const Message& message) {
  grpc_slice bytes = grpc_slice_malloc(message.ByteSizeLong());
  std::ignore = message.SerializeWithCachedSizesToArray(GRPC_SLICE_START_PTR(bytes));
  const grpc::Slice slice(bytes, grpc::Slice::STEAL_REF);
  return {&slice, 1};
}

absl::Status ParseReply(const grpc::ByteBuffer& buffer, Message& message) {
  grpc::ByteBuffer shared = buffer;  // This shares the bytes rather than copying them.
  grpc::ProtoBufferReader reader(&shared);
  if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return absl::OkStatus();
  return Error(ErrorReason::kMalformedMessage, "the %d bytes received do not parse as a %s",
               buffer.Length(), TypeName(message));
}

absl::Status ParseRequest(const grpc::ByteBuffer& buffer, Message& message) {
  TS_RETURN_IF_ERROR(ParseReply(buffer, message));
  return RefuseUnknownFields(message);
}

absl::StatusOr<std::string> ParseDataRequest(const grpc::ByteBuffer& buffer,
                                             const google::protobuf::Descriptor& type) {
  const std::unique_ptr<Message> message(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(&type)->New());
  TS_RETURN_IF_ERROR(ParseRequest(buffer, *message));
  const FieldDescriptor* data = type.FindFieldByName("data");
  if (message->GetReflection()->HasField(*message, data))
    return message->GetReflection()->GetString(*message, data);
  return Error(ErrorReason::kMalformedMessage, "every message after the first must hold data");
}

}  // namespace tensorslice::wire
