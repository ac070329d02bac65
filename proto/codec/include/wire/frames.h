// The framing of the local transport, for both of its ends. docs/local.md describes the protocol.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>
#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "io/file.h"

namespace tensorslice::wire {

// The numbers travel, so they never change.
// NOLINTNEXTLINE(performance-enum-size): a peer may send any number.
enum class FrameKind : uint32_t {
  kMessage = 1,      // Holds a request or a reply.
  kCall = 2,         // Holds a LocalCall.
  kLastMessage = 3,  // Holds a call's last request.
  kMemory = 4,       // Empty, and comes with a descriptor.
  kRange = 5,        // Holds a LocalRange, and answers kAsk.
  kAsk = 6,          // Empty: the server asks where to place the results.
  kHeartbeat = 7,    // Empty.
  kEnd = 8,          // Holds the call's status.
  kPlaced = 9,       // Empty: the call has succeeded, and its results lie in the range.
  kClosing = 10,     // Like kEnd, and also ends the connection.
};

struct FrameHeader {
  uint32_t body_bytes = 0;
  FrameKind kind{};
};

// Reads and writes frames on a socket, and never waits. Not thread-safe. A
// connection that has ended gives UNAVAILABLE, with no details.
class FrameSocket {
 public:
  explicit FrameSocket(io::File socket) : socket_(std::move(socket)) {}

  int descriptor() const { return socket_.descriptor(); }

  // Call NoteReadable when poll(2) reports input. Until then, reading makes no system call.
  void NoteReadable() { is_readable_ = true; }
  bool is_readable() const { return is_readable_; }

  // Returns the header of the next frame, if it has arrived, until TakeBody has finished the frame.
  absl::StatusOr<std::optional<FrameHeader>> PeekHeader();

  // Sets `body` and returns true once the whole body has arrived. Allocates the size that the
  // header gives, so check the header first.
  absl::StatusOr<bool> TakeBody(grpc::ByteBuffer& body);

  // Hands over a descriptor that has arrived. Reading fails if another arrives before this call.
  std::optional<io::File> TakeDescriptor();

  void Queue(FrameKind kind, const grpc::ByteBuffer& body = {});

  // Queues a kMemory, while nothing else is queued. `memory` must stay open until it is sent.
  void QueueMemory(const io::File& memory);

  // Sends as much as the socket takes. After a failure, nothing is queued any more.
  absl::Status Flush();
  bool has_queued() const { return !outbox_.empty(); }

 private:
  // Returns how many bytes were put into `out`: 0 if none have arrived yet.
  absl::StatusOr<size_t> Receive(std::span<std::byte> out);
  absl::Status KeepDescriptorsOf(msghdr& message);
  void DropSent(size_t bytes);

  io::File socket_;
  bool is_readable_ = false;

  // A small call arrives with one system call, and a large body bypasses the inbox.
  std::array<std::byte, 4096> inbox_{};
  size_t inbox_begin_ = 0;
  size_t inbox_end_ = 0;
  std::optional<FrameHeader> header_;
  std::optional<grpc::Slice> body_;
  size_t body_end_ = 0;  // How much of the body has arrived.
  std::vector<io::File> descriptors_;

  std::vector<grpc::Slice> outbox_;
  size_t sent_bytes_ = 0;  // How much of the first slice has been sent.
  int descriptor_to_send_ = -1;
};

}  // namespace tensorslice::wire
