// The messages that carry tensor data, written and read by hand. They are ordinary Protobuf, but
// the generated code would copy the data into a string and out of it again on each side. Here a
// sender lends gRPC its buffer, and a receiver reads from gRPC's.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/batch.h"
#include "tensorslice/internal/buffer_pool.h"
#include "tensorslice/v1/compute.pb.h"

namespace tensorslice::wire {

// Consecutive bytes that lie in several pieces, consumed from the front. Borrows the pieces.
class ByteCursor {
 public:
  using Piece = std::span<const std::byte>;

  ByteCursor() = default;
  explicit ByteCursor(Piece bytes) : front_(bytes), size_(std::ssize(bytes)) {}
  explicit ByteCursor(std::span<const Piece> pieces);

  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  // Consumes and returns the next contiguous bytes: at least one, and at most `max_bytes`. The
  // cursor must not be empty.
  Piece TakePiece(int64_t max_bytes);

  // Consumes the next `bytes`, which must be at most size(), and returns a cursor over them.
  ByteCursor Take(int64_t bytes);

  // Consumes all that is left, and copies it to `out`.
  void CopyTo(std::byte* out);

 private:
  Piece front_;
  std::span<const Piece> rest_;
  int64_t size_ = 0;
};

// Keeps a received message's bytes alive for cursors.
class ReceivedBytes {
 public:
  explicit ReceivedBytes(const grpc::ByteBuffer& buffer);
  ReceivedBytes(const ReceivedBytes&) = delete;
  ReceivedBytes& operator=(const ReceivedBytes&) = delete;

  ByteCursor cursor() const { return ByteCursor(pieces_); }

 private:
  std::vector<grpc::Slice> slices_;
  std::vector<ByteCursor::Piece> pieces_;
};

// Looks over a request of that `type` without parsing it, and returns the most memory that it takes
// once it is parsed, converted and planned. That can be hundreds of times its size, so the server
// reserves the memory before parsing. Fails if it is malformed, or has an unknown field at any
// depth.
absl::StatusOr<int64_t> SurveyRequest(ByteCursor message, const google::protobuf::Descriptor& type);

// Returns a slice that shares the ownership of `data`.
grpc::Slice Lend(const SharedBytes& data);

// Encodes a StreamResponse or an ExchangeResponse. `manifest` may be null, and `data` empty. The
// result shares `data`, whose bytes must not change while gRPC holds them.
grpc::ByteBuffer EncodeStreamReply(const v1::Manifest* manifest, int64_t offset,
                                   const SharedBytes& data);

struct StreamReply {
  std::optional<v1::Manifest> manifest;
  std::optional<v1::Progress> progress;
  int64_t offset = 0;
  ByteCursor data;
};
// Decodes either of those messages. The result's `data` borrows the bytes of `message`.
absl::StatusOr<StreamReply> DecodeStreamReply(ByteCursor message);

// Encodes a RunResponse. `parts` are the bytes of the results, back to back.
grpc::ByteBuffer EncodeRunReply(const Manifest& manifest, std::span<const SharedBytes> parts);

// Returns the size of the RunResponse for `manifest`. A size above kMaxReplyBytes may be given as
// any other number above that limit.
int64_t RunReplyBytes(const Manifest& manifest);

// Encodes an ExchangeRequest or an UploadRequest that holds `data`.
grpc::ByteBuffer EncodeDataRequest(const SharedBytes& data);

// Returns the data of such a request, which borrows the bytes of `message`. Returns no value if the
// message holds anything else.
std::optional<ByteCursor> DecodeDataRequest(ByteCursor message);

}  // namespace tensorslice::wire
