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
  kMessage = 1,      // It holds a request or a reply.
  kCall = 2,         // It holds a LocalCall.
  kLastMessage = 3,  // It holds a call's last request.
  kMemory = 4,       // It is empty, and comes with a descriptor.
  kRange = 5,        // It holds a LocalRange, and answers kAsk.
  kAsk = 6,          // It is empty.
  kHeartbeat = 7,    // It is empty.
  kEnd = 8,          // It holds the call's status.
  kPlaced = 9,       // It is empty: the call has succeeded, and its results lie in the range.
  kClosing = 10,     // It is like kEnd, and the connection ends with it.
};

struct FrameHeader {
  uint32_t body_bytes = 0;
  FrameKind kind{};
};

// Reads and writes frames on a socket, and never waits. Use it from one thread at a time. A
// connection that has ended gives UNAVAILABLE, with no details.
class FrameSocket {
 public:
  explicit FrameSocket(io::File socket) : socket_(std::move(socket)) {}

  int descriptor() const { return socket_.descriptor(); }

  // Reading makes no system call until poll(2) has reported input, and this has passed that on.
  void NoteReadable() { is_readable_ = true; }
  bool is_readable() const { return is_readable_; }

  // Returns the header of the next frame, if it has arrived, until TakeBody has finished the frame.
  absl::StatusOr<std::optional<FrameHeader>> PeekHeader();

  // Sets `body` and returns true once all of it has arrived. It allocates what the header says, so
  // check that first.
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
  // Returns how many bytes it has put into `out`, which is 0 if there are none yet.
  absl::StatusOr<size_t> Receive(std::span<std::byte> out);
  absl::Status KeepDescriptorsOf(msghdr& message);
  void DropSent(size_t bytes);

  io::File socket_;
  bool is_readable_ = false;

  // A small call arrives with one system call, and a large body bypasses this.
  std::array<std::byte, 4096> inbox_{};
  size_t inbox_begin_ = 0;
  size_t inbox_end_ = 0;
  std::optional<FrameHeader> header_;
  std::optional<grpc::Slice> body_;
  size_t body_end_ = 0;  // This much of the body has arrived.
  std::vector<io::File> descriptors_;

  std::vector<grpc::Slice> outbox_;
  size_t sent_bytes_ = 0;  // This much of the first slice has been sent.
  int descriptor_to_send_ = -1;
};

}  // namespace tensorslice::wire
