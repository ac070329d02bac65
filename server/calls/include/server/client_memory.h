// The memory that local clients pass, for results to be written into. The server never reads it.
#pragma once

#include <sys/socket.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <tuple>

#include "absl/status/statusor.h"
#include "io/file.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::server {

// Returns the size of `memory`, or fails unless it is safe to map and write.
absl::StatusOr<int64_t> CheckClientMemory(const io::File& memory);

// All that is mapped. A client passes one memory on each of its connections, and they share one
// mapping. Thread-safe; must outlive its mappings.
class ClientMemories {
 public:
  static constexpr int64_t kMaxBytesEach = int64_t{16} << 30U;
  static constexpr size_t kMaxCount = 4096;

  class Mapping;

  // A mapping counts against `limit` up to the end of the furthest range that was claimed in it.
  explicit ClientMemories(int64_t limit) : limit_(limit) {}

  // `memory` has passed CheckClientMemory, which returned `size`. Returns null if there is no room.
  // Dropping the result may take a while.
  std::shared_ptr<Mapping> Map(const io::File& memory, int64_t size, const ucred& client);

  // Returns those bytes of the mapping, or none if writing them would pass the limit.
  std::span<std::byte> Claim(Mapping& mapping, int64_t offset, int64_t size);

  int64_t limit() const { return limit_; }
  int64_t claimed_bytes() const;

 private:
  // Inode numbers can come round again, so they are trusted only within one process.
  using Key = std::tuple<uid_t, pid_t, ino_t, int64_t>;

  const int64_t limit_;
  mutable Mutex mutex_;
  std::map<Key, std::weak_ptr<Mapping>> mappings_ ABSL_GUARDED_BY(mutex_);
  int64_t claimed_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensorslice::server
