#include "local_link.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace tensorslice::client {

absl::StatusOr<std::unique_ptr<LocalLink>> LocalLink::Connect(const std::string& path) {
  const auto failure = [](int error) {
    return absl::UnavailableError(std::generic_category().message(error));
  };
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path)) return failure(ENAMETOOLONG);
  path.copy(address.sun_path, path.size());
  io::File socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "a socket");
  if (socket.descriptor() < 0 ||
      connect(socket.descriptor(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) !=
          0) {
    return failure(errno);
  }
  return std::unique_ptr<LocalLink>(new LocalLink(std::move(socket)));
}

LocalLink::~LocalLink() {
  if (mapping_ != nullptr) munmap(mapping_, kMaxMemoryBytes);
}

void LocalLink::GrowMemory(int64_t bytes) {
  if (bytes <= memory_bytes_ || bytes > kMaxMemoryBytes) return;
  if (!memory_file_) {
    io::File file(memfd_create("tensorslice", MFD_CLOEXEC | MFD_ALLOW_SEALING), "a memfd");
    if (ftruncate(file.descriptor(), kMaxMemoryBytes) != 0 ||
        fcntl(file.descriptor(), F_ADD_SEALS, F_SEAL_SHRINK) != 0)
      return;
    void* const start = mmap(nullptr, kMaxMemoryBytes, PROT_READ, MAP_SHARED, file.descriptor(), 0);
    if (start == MAP_FAILED) return;
    mapping_ = static_cast<std::byte*>(start);
    socket_.QueueMemory(memory_file_.emplace(std::move(file)));
  }
  // Pages count against the container of whoever allocates them, which should not be the server.
  if (fallocate(memory_file_->descriptor(), 0, memory_bytes_, bytes - memory_bytes_) == 0)
    memory_bytes_ = bytes;
}

std::unique_ptr<LocalLink> IdleLinks::Take() {
  const pid_t self = getpid();
  const MutexLock lock(mutex_);
  if (std::exchange(owner_, self) != self) links_.clear();
  if (links_.empty()) return nullptr;
  std::unique_ptr<LocalLink> link = std::move(links_.back());
  links_.pop_back();
  return link;
}

void IdleLinks::Keep(std::unique_ptr<LocalLink> link) {
  constexpr size_t kMaxIdleLinks = 64;
  const MutexLock lock(mutex_);
  if (links_.size() < kMaxIdleLinks) links_.push_back(std::move(link));
}

}  // namespace tensorslice::client
