#include "tensorslice/internal/buffer_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cassert>
#include <iterator>
#include <utility>
#include <vector>

#include "tensorslice/internal/mutex.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/tensor.h"

namespace tensorslice {

namespace {

constexpr int64_t kReusedByTheAllocatorBytes = 64 << 10;

// Returns the whole pages within `bytes` to the system. Merely freed, they would be kept by the
// allocator for the thread that asked for them, while other threads take new ones.
void ReleasePages(std::span<std::byte> bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  void* start = bytes.data();
  size_t size = bytes.size();
  if (std::align(page, page, start, size) != nullptr)
    madvise(start, size / page * page, MADV_DONTNEED);
}

}  // namespace

// The idle buffers. The pool shares them with every pooled buffer that is in use, so that those can
// come back after the pool is gone.
class BufferPool::FreeList {
 public:
  // The list has its room from the start, since buffers come back in destructors.
  FreeList(int64_t max_idle_bytes, int64_t least_bytes) : max_idle_bytes_(max_idle_bytes) {
    idle_.reserve(max_idle_bytes / least_bytes);
  }

  // Returns the fitting buffer that came back last, whose lines are likeliest to be cached, or an
  // empty one if there is none.
  Buffer Take(int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_) {
    const auto fits = [bytes](const Buffer& buffer) {
      return std::ssize(buffer.bytes()) >= bytes && std::ssize(buffer.bytes()) <= bytes + bytes / 2;
    };
    const MutexLock lock(mutex_);
    const auto found = std::find_if(idle_.rbegin(), idle_.rend(), fits);
    if (found == idle_.rend()) return {};
    Buffer buffer = std::move(*found);
    idle_.erase(std::prev(found.base()));
    idle_bytes_ -= std::ssize(buffer.bytes());
    return buffer;
  }

  // Keeps `buffer` for reuse, or frees it if enough are idle.
  void Return(Buffer buffer) ABSL_LOCKS_EXCLUDED(mutex_) {
    MutexLock lock(mutex_);
    if (idle_bytes_ + std::ssize(buffer.bytes()) <= max_idle_bytes_) {
      idle_bytes_ += std::ssize(buffer.bytes());
      return idle_.push_back(std::move(buffer));
    }
    lock.Unlock();
    ReleasePages(buffer.bytes());
  }

  void Clear() ABSL_LOCKS_EXCLUDED(mutex_) {
    const MutexLock lock(mutex_);
    idle_.clear();
    idle_bytes_ = 0;
  }

 private:
  const int64_t max_idle_bytes_;
  Mutex mutex_;
  std::vector<Buffer> idle_ ABSL_GUARDED_BY(mutex_);
  int64_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

BufferPool::BufferPool() : BufferPool(Options()) {}

BufferPool::BufferPool(const Options& options)
    : buffer_bytes_(options.buffer_bytes),
      max_unpooled_bytes_(buffer_bytes_ > 0 ? buffer_bytes_ / 16 : kReusedByTheAllocatorBytes),
      free_list_(
          std::make_shared<FreeList>(options.max_idle_bytes, Footprint(max_unpooled_bytes_ + 1))) {}

void BufferPool::DropIdle() const { free_list_->Clear(); }

absl::StatusOr<SharedBytes> BufferPool::Acquire(int64_t bytes,
                                                std::shared_ptr<const void> companion) const {
  assert(bytes >= 0 && (buffer_bytes_ == 0 || bytes <= buffer_bytes_));
  struct BufferOwner {
    ~BufferOwner() {
      if (free_list) free_list->Return(std::move(buffer));
    }
    std::shared_ptr<const void> companion;
    Buffer buffer;
    std::shared_ptr<FreeList> free_list;  // Null unless the buffer is pooled.
  };
  const bool pooled = IsPooled(bytes);
  auto owner = std::make_shared<BufferOwner>();
  owner->companion = std::move(companion);
  if (pooled) owner->buffer = free_list_->Take(Footprint(bytes));
  if (owner->buffer.bytes().empty()) {
    TS_ASSIGN_OR_RETURN(owner->buffer, Buffer::Allocate(Footprint(bytes)));
  }
  if (pooled) owner->free_list = free_list_;
  const std::span<std::byte> used = owner->buffer.bytes().first(bytes);
  return SharedBytes{std::move(owner), used};
}

}  // namespace tensorslice
