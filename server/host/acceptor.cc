#include "server/acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <utility>

#include "server/usage.h"

namespace tensorslice::server {
namespace {

// 0 if the descriptor is not a socket.
ino_t SocketInode(int descriptor) {
  io::FileStatus status{};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

// A Unix socket has no use for these, and refuses them.
void SetTcpOptions(int descriptor, absl::Duration patience) {
  constexpr int kIdleSecondsBeforeProbing = 300;
  const auto set = [descriptor](int level, int option, int value) {
    setsockopt(descriptor, level, option, &value, sizeof(value));
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(absl::ToInt64Milliseconds(patience)));
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, kIdleSecondsBeforeProbing);
}

}  // namespace

Acceptor::Acceptor(Listener listener, absl::Duration patience, Adopt adopt)
    : listener_(std::move(listener)),
      patience_(patience),
      adopt_(std::move(adopt)),
      thread_([this] { Work(); }) {}

void Acceptor::Stop() {
  listener_.Close();
  if (thread_.joinable()) thread_.join();
}

void Acceptor::Disconnect() const {
  for (int descriptor = 0; descriptor < std::ssize(inodes_); ++descriptor) {
    const ino_t inode = inodes_[descriptor];
    if (inode != 0 && SocketInode(descriptor) == inode) shutdown(descriptor, SHUT_RDWR);
  }
}

void Acceptor::Work() {
  std::vector<pollfd> sockets = listener_.PollSet();
  while (poll(sockets.data(), sockets.size(), -1) < 0 || (sockets[0].revents & POLLHUP) == 0) {
    if (const int descriptor = listener_.Accept(); descriptor >= 0) Take(sockets[0].fd, descriptor);
  }
}

// The system hands out the lowest free number, so a high one means that few are left.
void Acceptor::Take(int listening, int descriptor) {
  if (descriptor >= MaxDescriptors() / 4 * 3) {
    close(descriptor);
    ++turned_away_;
    return;
  }
  if (descriptor >= std::ssize(inodes_)) inodes_.resize(descriptor + 1);
  inodes_[descriptor] = SocketInode(descriptor);
  SetTcpOptions(descriptor, patience_);
  adopt_(listening, descriptor);
}

}  // namespace tensorslice::server
