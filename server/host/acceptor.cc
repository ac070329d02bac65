#include "server/acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <span>
#include <utility>

#include "absl/time/clock.h"
#include "server/usage.h"

namespace tensorslice::server {
namespace {

// Returns 0 if the descriptor is not a socket.
ino_t SocketInode(int descriptor) {
  io::FileStatus status{};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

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

Acceptor::Acceptor(Listener listener, absl::Duration patience, Adopt adopt, Reserve reserve)
    : listener_(std::move(listener)),
      patience_(patience),
      adopt_(std::move(adopt)),
      reserve_(reserve),
      thread_([this] { AcceptUntilClosed(); }) {}

void Acceptor::Stop() {
  listener_.Close();
  if (thread_.joinable()) thread_.join();
}

void Acceptor::Disconnect() const {
  for (int descriptor = 0; descriptor < std::ssize(inodes_); ++descriptor) Disconnect(descriptor);
}

// gRPC may close the descriptor at any moment, so it is a copy that is checked and used.
void Acceptor::Disconnect(int descriptor) const {
  if (inodes_[descriptor] == 0) return;
  const io::File copy(dup(descriptor), "a connection");
  if (SocketInode(copy.descriptor()) == inodes_[descriptor]) shutdown(copy.descriptor(), SHUT_RDWR);
}

// A busy connection is full at almost any moment too, so a full one is polled until it has room.
void Acceptor::AcceptUntilClosed() {
  const absl::Duration period = std::min(patience_ / 4, absl::Seconds(1));
  absl::Time next_check = absl::Now();
  const std::vector<pollfd> listening = listener_.PollSet();
  std::vector<pollfd> sockets = listening;
  while (true) {
    poll(sockets.data(), sockets.size(),
         last_had_room_.empty() ? -1 : static_cast<int>(absl::ToInt64Milliseconds(period)));
    if ((sockets[0].revents & POLLHUP) != 0) return;
    for (pollfd& full : std::span(sockets).subspan(listening.size())) {
      if (full.revents != 0) last_had_room_[std::exchange(full.fd, -1)] = absl::Now();
    }
    if (const int descriptor = listener_.Accept(); descriptor >= 0)
      AdoptOrRefuse(sockets[0].fd, descriptor);
    if (absl::Now() < next_check) continue;
    next_check = absl::Now() + period;
    sockets = DisconnectStuckPeers();
    sockets.insert(sockets.begin(), listening.begin(), listening.end());
  }
}

// Returns what to poll for the connections that are full.
std::vector<pollfd> Acceptor::DisconnectStuckPeers() {
  std::erase_if(last_had_room_, [this](const auto& entry) {
    return SocketInode(entry.first) != inodes_[entry.first];
  });
  std::vector<pollfd> full;
  for (auto& [descriptor, time] : last_had_room_) {
    pollfd socket{descriptor, POLLOUT, 0};
    if (poll(&socket, 1, 0) != 0) {
      time = absl::Now();
    } else if (absl::Now() - time > patience_) {
      Disconnect(descriptor);
    } else {
      full.push_back(socket);
    }
  }
  return full;
}

// The system hands out the lowest free number, so a high one means that few are left.
void Acceptor::AdoptOrRefuse(int listening, int descriptor) {
  if (reserve_ == Reserve::kSpare && descriptor >= MaxDescriptors() / 4 * 3) {
    close(descriptor);
    ++turned_away_;
    return;
  }
  if (descriptor >= std::ssize(inodes_)) inodes_.resize(descriptor + 1);
  inodes_[descriptor] = SocketInode(descriptor);
  if (listener_.address().starts_with("unix:")) {
    last_had_room_[descriptor] = absl::Now();
  } else {
    SetTcpOptions(descriptor, patience_);
  }
  adopt_(listening, descriptor);
}

}  // namespace tensorslice::server
