// What the server says to the helper, tensorslice-hdf5, and to the workers that the helper forks.
//
// The helper's standard input is a socket. Each message on it is a WorkerOrder, and the helper
// forks a worker that talks to the server over the order's socket. The helper kills a worker whose
// socket the server has closed, and exits, taking all workers along, when its own is closed.
//
// The server asks a worker, which answers with any number of kItem, and then kDone or kFailed.
// Before that, the worker may send kAnticipate, and kRead, which the server answers with kBytes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensorslice::hdf5 {

inline constexpr int kCpuSecondsAStep = 5;  // A step opens the file, or is one object or chunk.
inline constexpr int64_t kReadBytes = int64_t{16} << 10U;  // The most that one kRead asks for.
inline constexpr uint32_t kMaxFrameBytes = uint32_t{16} << 20U;
inline constexpr int kOutOfMemoryStatus = 3;  // A worker exits so when its allowance is spent.

// Numbers in bodies are int64_t.
enum class FrameKind : uint32_t {  // NOLINT(performance-enum-size): it fills half of a header.
  // From the server. An item of a description is a record, as in records.h.
  kOpen,         // The file's size, how many reads to anticipate, and its first bytes. No answer.
  kDescribeAll,  // The key of a dataset that is about to be read, or nothing.
  kDescribeKey,  // A key.
  kLocate,       // A dataset's address, and chunks' corners. The item is their ChunkPlaces.
  kConvert,      // A dataset's address, a field's number, a box's corner and its shape. The items
                 // together are the field's elements in that box, as a chunk.
  kBytes,

  // From a worker.
  kRead,        // An offset and a size.
  kAnticipate,  // Offsets that will be read soon. It has no answer.
  kItem,
  kDone,    // 1 if the worker has met damage, or else 0.
  kFailed,  // A reason's name, a space, and a text.

  // From the helper, in a worker's stead.
  kEnded,  // The worker's status, as waitpid gives it.
};

template <typename T>
std::string_view AsText(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <typename T>
std::vector<T> ValuesIn(std::string_view text) {
  std::vector<T> values(text.size() / sizeof(T));
  text.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
  return values;
}

struct Frame {
  FrameKind kind;
  std::string_view body;  // Valid until the channel's next Receive.
};

// Frames over a socket that the channel does not own, with few system calls.
class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}

  // The frame may wait for the next Flush or Receive. A failure to send shows in Receive.
  void Send(FrameKind kind, std::string_view body = "");
  void Send(FrameKind kind, std::span<const int64_t> numbers) { Send(kind, AsText(numbers)); }
  void Flush();

  // Returns no value if the other end has gone, is silent for too long, or breaks the protocol.
  std::optional<Frame> Receive();

 private:
  bool FillTo(size_t bytes);

  int socket_;
  std::string outgoing_;
  std::string incoming_;
  size_t begin_ = 0;  // incoming_ has unread bytes from begin_ to end_.
  size_t end_ = 0;
};

struct WorkerOrder {
  // The helper gets a copy of `socket`. Returns false if the helper has gone.
  bool SendTo(int helper) const;

  // Returns no value if the server has gone. The caller owns the order's socket.
  static std::optional<WorkerOrder> ReceiveFrom(int server);

  int socket = -1;
  int64_t allowance_bytes = 0;  // The memory that the worker may allocate.
};

}  // namespace tensorslice::hdf5
