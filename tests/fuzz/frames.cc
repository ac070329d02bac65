// The local transport's framing against a plain reading of the same bytes, which arrive in pieces.
#include "wire/frames.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <utility>

#include "fuzz.h"
#include "wire/payload.h"
#include "wire/status.h"

namespace tensorslice::fuzz {
namespace {

using Frames = std::vector<std::pair<uint32_t, std::string>>;

// Both ends refuse a frame above some size before they take its body.
constexpr uint32_t kMaxBodyBytes = 1 << 16;

Frames WholeFramesIn(std::string_view input) {
  Frames frames;
  for (std::array<uint32_t, 2> header{}; input.size() >= sizeof(header);) {
    std::memcpy(header.data(), input.data(), sizeof(header));
    input.remove_prefix(sizeof(header));
    if (header[0] > kMaxBodyBytes || header[0] > input.size()) break;
    frames.emplace_back(header[1], input.substr(0, header[0]));
    input.remove_prefix(header[0]);
  }
  return frames;
}

// Takes the frames that have arrived, and queues each one to be sent back.
void Echo(wire::FrameSocket& socket, Frames& frames) {
  socket.NoteReadable();
  while (true) {
    const auto header = socket.PeekHeader();
    Require(header.ok(), "bytes alone break no connection");
    grpc::ByteBuffer body;
    if (!*header || (*header)->body_bytes > kMaxBodyBytes || !socket.TakeBody(body).value()) return;
    std::string bytes(body.Length(), '\0');
    wire::ReceivedBytes(body).cursor().CopyTo(reinterpret_cast<std::byte*>(bytes.data()));
    frames.emplace_back(static_cast<uint32_t>((*header)->kind), std::move(bytes));
    wire::FromGrpc(wire::DecodeStatus(body)).IgnoreError();
    socket.Queue((*header)->kind, body);
  }
}

void CheckFrames(std::string_view input) {
  std::array<int, 2> ends{};
  Require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0,
          "there are sockets");
  const io::File peer(ends[0], "the peer");
  wire::FrameSocket socket(io::File(ends[1], "the subject"));
  Frames frames;
  std::string_view rest = input;
  for (size_t size = input.size() % 13; !rest.empty(); size = (size * 7 + 5) % (input.size() + 1)) {
    const ssize_t sent = write(peer.descriptor(), rest.data(), std::min(size + 1, rest.size()));
    if (sent < 0) break;  // An oversized frame has stopped the reader.
    rest.remove_prefix(sent);
    Echo(socket, frames);
  }
  Require(frames == WholeFramesIn(input), "the same frames arrive, however the bytes are cut");

  Require(socket.Flush().ok() && !socket.has_queued(), "a socket takes a few kilobytes");
  std::string echoed(input.size(), '\0');
  echoed.resize(std::max<ssize_t>(read(peer.descriptor(), echoed.data(), echoed.size()), 0));
  Require(input.starts_with(echoed) && WholeFramesIn(echoed) == frames,
          "frames are written as they were read");
}

std::vector<std::string> FrameSeeds() {
  using std::string_literals::operator""s;
  return {"\0\0\0\0\4\0\0\0\3\0\0\0\2\0\0\0\12\1a"s, "\2\0\0\0\10\0\0\0\10\5"s,
          "\360\17\0\0\1\0\0\0"s + std::string(4080, 'x') + "\0\0\0\0\11\0\0\0"s};
}

}  // namespace

Target FramesTarget() { return {"frames", CheckFrames, FrameSeeds}; }

}  // namespace tensorslice::fuzz
