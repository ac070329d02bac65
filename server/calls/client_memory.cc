#include "server/client_memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

// A client's huge pages are mapped whole only at an address that is aligned as they are.
void* MapAligned(const io::File& memory, size_t size) {
  constexpr size_t kHugePageBytes = size_t{2} << 20U;
  const size_t page_bytes = sysconf(_SC_PAGESIZE);
  size = (size + page_bytes - 1) / page_bytes * page_bytes;
  size_t room = size + kHugePageBytes;
  void* const reserved = mmap(nullptr, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (reserved == MAP_FAILED) return MAP_FAILED;
  void* start = reserved;
  std::align(kHugePageBytes, size, start, room);
  munmap(reserved, size + kHugePageBytes - room);
  munmap(static_cast<std::byte*>(start) + size, room - size);
  void* const mapped =
      mmap(start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory.descriptor(), 0);
  if (mapped == MAP_FAILED) munmap(start, size);
  return mapped;
}

}  // namespace

absl::StatusOr<int64_t> CheckClientMemory(const io::File& memory) {
  const auto refusal = [](const char* why) {
    return Error(ErrorReason::kMalformedMessage, "the memory that was passed %s", why);
  };
  // Only shared memory has seals, so nothing below can wait for a stranger's file system.
  const int seals = fcntl(memory.descriptor(), F_GET_SEALS);
  if (seals < 0) return refusal("is no memfd");
  // A write would raise SIGBUS if the memory had shrunk, or if huge pages had run out.
  if ((seals & F_SEAL_SHRINK) == 0) return refusal("is not sealed with F_SEAL_SHRINK");
  if (struct statfs volume{};
      fstatfs(memory.descriptor(), &volume) != 0 || volume.f_type != TMPFS_MAGIC)
    return refusal("is in huge pages");
  constexpr int kSealFutureWrite = 0x10;  // The headers that the wheel is built on lack its name.
  if ((seals & (F_SEAL_WRITE | kSealFutureWrite)) != 0 ||
      (fcntl(memory.descriptor(), F_GETFL) & O_ACCMODE) != O_RDWR) {
    return refusal("is not writable");
  }
  TS_ASSIGN_OR_RETURN(const io::FileStatus status, memory.Stat());
  if (status.st_size <= ClientMemories::kMaxBytesEach) return status.st_size;
  return Error(ErrorReason::kLimitExceeded, "the memory that is passed may have %s, not %d bytes",
               FormatBytes(ClientMemories::kMaxBytesEach), status.st_size);
}

class ClientMemories::Mapping {
 public:
  Mapping(ClientMemories& owner, Key key, std::span<std::byte> bytes)
      : owner_(owner), key_(std::move(key)), bytes_(bytes) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  ~Mapping() {
    munmap(bytes_.data(), bytes_.size());
    const MutexLock lock(owner_.mutex_);
    owner_.claimed_bytes_ -= claimed_end_;
    // The same memory may have been mapped again meanwhile.
    if (const auto entry = owner_.mappings_.find(key_);
        entry != owner_.mappings_.end() && entry->second.expired())
      owner_.mappings_.erase(entry);
  }

 private:
  friend ClientMemories;
  ClientMemories& owner_;
  const Key key_;
  const std::span<std::byte> bytes_;
  int64_t claimed_end_ = 0;  // The owner's mutex guards it.
};

std::shared_ptr<ClientMemories::Mapping> ClientMemories::Map(const io::File& memory, int64_t size,
                                                             const ucred& client) {
  const absl::StatusOr<io::FileStatus> status = memory.Stat();
  if (!status.ok()) return nullptr;
  const Key key{client.uid, client.pid, status->st_ino, size};
  const MutexLock lock(mutex_);
  if (const auto entry = mappings_.find(key); entry != mappings_.end()) {
    if (auto mapping = entry->second.lock()) return mapping;
  }
  if (mappings_.size() >= kMaxCount) return nullptr;
  void* const start = MapAligned(memory, size);
  if (start == MAP_FAILED) return nullptr;
  madvise(start, size, MADV_DONTDUMP);
  auto mapping =
      std::make_shared<Mapping>(*this, key, std::span(static_cast<std::byte*>(start), size));
  mappings_[key] = mapping;
  return mapping;
}

std::span<std::byte> ClientMemories::Claim(Mapping& mapping, int64_t offset, int64_t size) {
  const MutexLock lock(mutex_);
  const int64_t growth = std::max<int64_t>(offset + size - mapping.claimed_end_, 0);
  if (growth > limit_ - claimed_bytes_) return {};
  claimed_bytes_ += growth;
  mapping.claimed_end_ += growth;
  return mapping.bytes_.subspan(offset, size);
}

int64_t ClientMemories::claimed_bytes() const {
  const MutexLock lock(mutex_);
  return claimed_bytes_;
}

}  // namespace tensorslice::server
