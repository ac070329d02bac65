#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorslice/internal/mutex.h"
#include "wire/frames.h"

namespace tensorslice::client {

// A connection to a local server, and the memory that the server writes results into. One call at a
// time uses it. A call that ends without the server's final reply destroys it, memory and all, so a
// late write can reach nothing.
class LocalConnection {
 public:
  // Larger results are streamed.
  static constexpr int64_t kMaxMemoryBytes = int64_t{64} << 20U;

  static absl::StatusOr<std::unique_ptr<LocalConnection>> Connect(const std::string& path);
  ~LocalConnection();

  wire::FrameSocket& socket() { return socket_; }
  std::span<const std::byte> memory() const {
    return {mapping_, static_cast<size_t>(memory_bytes_)};
  }

  // Makes memory() at least this large if it can, and queues what the server must be told first.
  void GrowMemory(int64_t bytes);

 private:
  explicit LocalConnection(io::File socket) : socket_(std::move(socket)) {}

  wire::FrameSocket socket_;
  std::optional<io::File> memory_file_;
  std::byte* mapping_ = nullptr;
  int64_t memory_bytes_ = 0;
};

// The connections that no call is using. Thread-safe.
class IdleConnections {
 public:
  // Returns null if there is none. A forked child never gets its parent's.
  std::unique_ptr<LocalConnection> Take();
  void Keep(std::unique_ptr<LocalConnection> connection);

 private:
  Mutex mutex_;
  pid_t owner_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::unique_ptr<LocalConnection>> connections_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice::client
