// What the server and a helper say to each other, over a socket that is the helper's standard
// input.
//
// The server asks, and the helper answers with any number of kItem and then kDone or kFailed. At
// any time before that it may send kRead, which the server answers with kBytes.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace tensorslice::hdf5 {

inline constexpr int kCpuSecondsAStep = 5;  // A step opens the file, or is one object or chunk.
inline constexpr int64_t kHelperMemoryBytes = int64_t{1} << 30U;
inline constexpr int64_t kMaxReadBytes = int64_t{1} << 20U;
inline constexpr uint32_t kMaxFrameBytes = uint32_t{16} << 20U;

// Numbers in bodies are int64_t.
enum class FrameKind : uint32_t {  // NOLINT(performance-enum-size): it fills half of a header.
  kOpen,      // The file's size. It is not answered, and comes before the next two.
  kDescribe,  // No body. Each item is a record in JSON, as records.h describes it.
  kLocate,    // A dataset, a count, and the chunks' corners. The item is their ChunkPlaces.
  kClose,     // No body, and no answer. The next file then gets a fresh process.
  kBytes,
  kRead,  // An offset and a size.
  kItem,
  kDone,
  kFailed,  // A reason's name, a space, and a text.
};

struct Frame {
  FrameKind kind;
  std::string body;
};

template <typename T>
std::string_view AsText(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// Returns false if the other end has gone.
inline bool SendFrame(int socket, FrameKind kind, std::string_view body = "") {
  const std::pair header(kind, static_cast<uint32_t>(body.size()));
  const std::string frame = std::string(AsText(std::span(&header, 1))).append(body);
  return send(socket, frame.data(), frame.size(), MSG_NOSIGNAL) == std::ssize(frame);
}

// Returns no value if the other end has gone, is silent for too long, or breaks the protocol.
inline std::optional<Frame> ReceiveFrame(int socket) {
  const auto fill = [socket](void* out, size_t bytes) {
    return bytes == 0 || recv(socket, out, bytes, MSG_WAITALL) == static_cast<ssize_t>(bytes);
  };
  std::pair<FrameKind, uint32_t> header;
  if (!fill(&header, sizeof(header)) || header.second > kMaxFrameBytes) return std::nullopt;
  Frame frame{header.first, std::string(header.second, '\0')};
  if (!fill(frame.body.data(), frame.body.size())) return std::nullopt;
  return frame;
}

}  // namespace tensorslice::hdf5
