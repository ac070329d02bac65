#include "local_connection.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace tensorslice::client {

absl::StatusOr<std::unique_ptr<LocalConnection>> LocalConnection::Connect(const std::string& path) {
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
  return std::unique_ptr<LocalConnection>(new LocalConnection(std::move(socket)));
}

LocalConnection::~LocalConnection() {
  if (mapping_ != nullptr) munmap(mapping_, kMaxMemoryBytes);
}

void LocalConnection::GrowMemory(int64_t bytes) {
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

std::unique_ptr<LocalConnection> IdleConnections::Take() {
  const pid_t self = getpid();
  const MutexLock lock(mutex_);
  if (std::exchange(owner_, self) != self) connections_.clear();
  if (connections_.empty()) return nullptr;
  std::unique_ptr<LocalConnection> connection = std::move(connections_.back());
  connections_.pop_back();
  return connection;
}

void IdleConnections::Keep(std::unique_ptr<LocalConnection> connection) {
  constexpr size_t kMaxIdleConnections = 64;
  const MutexLock lock(mutex_);
  if (connections_.size() < kMaxIdleConnections) connections_.push_back(std::move(connection));
}

}  // namespace tensorslice::client
