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

  // The next contiguous bytes: at least one, and at most `max_bytes`. Must not be empty.
  Piece TakePiece(int64_t max_bytes);

  // The next `bytes`, which is at most size().
  ByteCursor Take(int64_t bytes);

  // Copies all that is left to `out`.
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

// About the most memory that `message` takes once it is parsed as a `type`, converted and planned.
// That can be hundreds of times its size, so it is worth knowing first. Fails if it is malformed.
absl::StatusOr<int64_t> DecodedBytes(ByteCursor message, const google::protobuf::Descriptor& type);

// A StreamResponse or an ExchangeResponse. `manifest` may be null, and `data` empty.
grpc::ByteBuffer EncodeStreamReply(const v1::Manifest* manifest, int64_t offset,
                                   const SharedBytes& data);

struct StreamReply {
  std::optional<v1::Manifest> manifest;
  int64_t offset = 0;
  ByteCursor data;
};
absl::StatusOr<StreamReply> DecodeStreamReply(ByteCursor message);

// A RunResponse. `chunks` are the bytes of the results, back to back.
grpc::ByteBuffer EncodeRunReply(const Manifest& manifest, std::span<const SharedBytes> chunks);

// The size of that message, or any number above kMaxReplyBytes if it is larger than that.
int64_t RunReplyBytes(const Manifest& manifest);

// An ExchangeRequest or an UploadRequest that holds data.
grpc::ByteBuffer EncodeDataRequest(const SharedBytes& data);

// The data of such a request. No value if the message holds anything else, or more: the generated
// parser then says what.
std::optional<ByteCursor> DecodeDataRequest(ByteCursor message);

}  // namespace tensorslice::wire
