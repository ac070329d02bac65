#include "wire/frames.h"

#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <cassert>
#include <cerrno>
#include <cstring>
#include <iterator>
#include <system_error>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::wire {
namespace {

static_assert(sizeof(FrameHeader) == 8 && std::endian::native == std::endian::little);

// It has room for one descriptor at least. The system closes those that do not fit.
struct alignas(cmsghdr) ControlBuffer {
  std::array<std::byte, CMSG_SPACE(sizeof(int))> bytes;
};

absl::Status Broken(int error_number) {
  return absl::UnavailableError(std::generic_category().message(error_number));
}

}  // namespace

absl::StatusOr<std::optional<FrameHeader>> FrameSocket::PeekHeader() {
  while (!header_) {
    if (const size_t held = inbox_end_ - inbox_begin_; held < sizeof(FrameHeader)) {
      std::memmove(inbox_.data(), inbox_.data() + std::exchange(inbox_begin_, 0), held);
      inbox_end_ = held;
      TS_ASSIGN_OR_RETURN(const size_t received, Receive(std::span(inbox_).subspan(held)));
      if (received == 0) break;
      inbox_end_ += received;
    } else {
      std::memcpy(&header_.emplace(), &inbox_[inbox_begin_], sizeof(FrameHeader));
      inbox_begin_ += sizeof(FrameHeader);
    }
  }
  return header_;
}

absl::StatusOr<bool> FrameSocket::TakeBody(grpc::ByteBuffer& body) {
  assert(header_.has_value());
  if (!body_) {
    body_.emplace(size_t{header_->body_bytes});
    body_end_ = 0;
  }
  const auto all =
      std::as_writable_bytes(std::span(const_cast<uint8_t*>(body_->begin()), body_->size()));
  const size_t held = std::min(inbox_end_ - inbox_begin_, all.size() - body_end_);
  std::copy_n(inbox_.data() + inbox_begin_, held, all.data() + body_end_);
  inbox_begin_ += held;
  body_end_ += held;
  while (body_end_ < all.size()) {
    TS_ASSIGN_OR_RETURN(const size_t received, Receive(all.subspan(body_end_)));
    if (received == 0) return false;
    body_end_ += received;
  }
  grpc::ByteBuffer(&*body_, 1).Swap(&body);
  body_.reset();
  header_.reset();
  return true;
}

absl::StatusOr<size_t> FrameSocket::Receive(std::span<std::byte> out) {
  if (!is_readable_) return 0;
  iovec piece{out.data(), out.size()};
  ControlBuffer control{};
  msghdr message{.msg_iov = &piece,
                 .msg_iovlen = 1,
                 .msg_control = &control,
                 .msg_controllen = sizeof(control)};
  const ssize_t received = recvmsg(descriptor(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  is_readable_ = received == std::ssize(out);
  if (received < 0 && errno == EAGAIN) return 0;
  if (received < 0) return Broken(errno);
  if (received == 0) return absl::UnavailableError("the connection was closed");
  TS_RETURN_IF_ERROR(KeepDescriptorsOf(message));
  return received;
}

// Even those that are refused are kept, because closing a stranger's descriptor may block.
absl::Status FrameSocket::KeepDescriptorsOf(msghdr& message) {
  if (const cmsghdr* control = CMSG_FIRSTHDR(&message);
      control != nullptr && control->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at) < control->cmsg_len; at += sizeof(int)) {
      int passed = -1;
      std::memcpy(&passed, CMSG_DATA(control) + at, sizeof(int));
      descriptors_.emplace_back(passed, "the client's memory");
    }
  }
  if (descriptors_.size() > 1)
    return Error(ErrorReason::kMalformedMessage, "only one descriptor may be passed at a time");
  if ((message.msg_flags & MSG_CTRUNC) != 0)
    return Error(ErrorReason::kOutOfResources, "the server has no descriptor to spare");
  return absl::OkStatus();
}

std::optional<io::File> FrameSocket::TakeDescriptor() {
  if (descriptors_.empty()) return std::nullopt;
  return std::move(std::exchange(descriptors_, {}).front());
}

void FrameSocket::Queue(FrameKind kind, const grpc::ByteBuffer& body) {
  const FrameHeader header{static_cast<uint32_t>(body.Length()), kind};
  outbox_.emplace_back(&header, sizeof(header));
  if (std::vector<grpc::Slice> slices; header.body_bytes > 0 && body.Dump(&slices).ok())
    std::ranges::move(slices, std::back_inserter(outbox_));
}

void FrameSocket::QueueMemory(const io::File& memory) {
  assert(outbox_.empty());
  descriptor_to_send_ = memory.descriptor();
  Queue(FrameKind::kMemory);
}

absl::Status FrameSocket::Flush() {
  while (!outbox_.empty()) {
    std::array<iovec, 64> pieces;
    msghdr message{.msg_iov = pieces.data(), .msg_iovlen = std::min(outbox_.size(), pieces.size())};
    for (size_t i = 0; i < message.msg_iovlen; ++i) {
      const size_t skipped = i == 0 ? sent_bytes_ : 0;
      pieces[i] = {const_cast<uint8_t*>(outbox_[i].begin()) + skipped, outbox_[i].size() - skipped};
    }
    ControlBuffer control{};
    if (descriptor_to_send_ >= 0) {
      message.msg_control = &control;
      message.msg_controllen = sizeof(control);
      cmsghdr* const rights = CMSG_FIRSTHDR(&message);
      rights->cmsg_len = CMSG_LEN(sizeof(int));
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(rights), &descriptor_to_send_, sizeof(int));
    }
    const ssize_t sent = sendmsg(descriptor(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    const int error = errno;
    if (sent < 0 && error == EAGAIN) break;
    descriptor_to_send_ = -1;
    if (sent < 0) {
      outbox_.clear();
      sent_bytes_ = 0;
      return Broken(error);
    }
    DropSent(sent);
  }
  return absl::OkStatus();
}

void FrameSocket::DropSent(size_t bytes) {
  sent_bytes_ += bytes;
  auto unsent = outbox_.begin();
  for (; unsent != outbox_.end() && unsent->size() <= sent_bytes_; ++unsent)
    sent_bytes_ -= unsent->size();
  outbox_.erase(outbox_.begin(), unsent);
}

}  // namespace tensorslice::wire
