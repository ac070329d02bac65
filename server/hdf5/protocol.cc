#include "protocol.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

namespace tensorslice::hdf5 {
namespace {

constexpr size_t kBufferBytes = 4 * kReadBytes;

struct Header {
  FrameKind kind;
  uint32_t body_bytes;
};

// A number and a descriptor, as sendmsg and recvmsg take them.
struct OrderMessage {
  int64_t number = 0;
  iovec data{&number, sizeof(number)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

}  // namespace

void Channel::Send(FrameKind kind, std::string_view body) {
  const Header header{kind, static_cast<uint32_t>(body.size())};
  outgoing_.append(AsText(std::span(&header, 1))).append(body);
  if (outgoing_.size() >= kBufferBytes) Flush();
}

void Channel::Flush() {
  for (std::string_view rest = outgoing_; !rest.empty();) {
    const ssize_t sent = send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) break;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  outgoing_.clear();
}

std::optional<Frame> Channel::Receive() {
  Flush();
  Header header{};
  if (!FillTo(sizeof(header))) return std::nullopt;
  std::memcpy(&header, &incoming_[begin_], sizeof(header));
  begin_ += sizeof(header);
  if (header.body_bytes > kMaxFrameBytes || !FillTo(header.body_bytes)) return std::nullopt;
  begin_ += header.body_bytes;
  return Frame{header.kind, {&incoming_[begin_ - header.body_bytes], header.body_bytes}};
}

bool Channel::FillTo(size_t bytes) {
  if (end_ - begin_ >= bytes) return true;
  std::memmove(incoming_.data(), &incoming_[begin_], end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  incoming_.resize(std::max(bytes, kBufferBytes));
  while (end_ < bytes) {
    const ssize_t received = recv(socket_, &incoming_[end_], incoming_.size() - end_, 0);
    if (received == 0 || (received < 0 && errno != EINTR)) return false;
    end_ += std::max<ssize_t>(received, 0);
  }
  return true;
}

bool WorkerOrder::SendTo(int helper) const {
  OrderMessage message{allowance_bytes};
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof(socket));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &socket, sizeof(socket));
  return sendmsg(helper, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
}

std::optional<WorkerOrder> WorkerOrder::ReceiveFrom(int server) {
  OrderMessage message;
  if (recvmsg(server, &message.header, 0) <= 0) return std::nullopt;
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr) return std::nullopt;
  WorkerOrder order{.allowance_bytes = message.number};
  std::memcpy(&order.socket, CMSG_DATA(rights), sizeof(order.socket));
  return order;
}

}  // namespace tensorslice::hdf5
