// Errors on the wire: the code, the text, and the details as google.rpc's ErrorInfo and RetryInfo.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <string>

#include "absl/status/status.h"

namespace tensorslice::wire {

// Returns the error's text as one line of UTF-8, cut so that it fits a client's default limit on
// trailers.
std::string TextOf(const absl::Status& status);

// These convert an error with its details. Details from another domain than ours are ignored.
grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

// These convert a status to and from a google.rpc.Status, which is empty for OK.
grpc::ByteBuffer EncodeStatus(const absl::Status& status);
grpc::Status DecodeStatus(const grpc::ByteBuffer& message);

}  // namespace tensorslice::wire
