#include "tensorslice/internal/buffer_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cassert>
#include <utility>
#include <vector>

#include "tensorslice/internal/mutex.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/tensor.h"

namespace tensorslice {

namespace {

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
struct BufferPool::FreeList {
  explicit FreeList(size_t capacity) : max_idle(capacity) { idle.reserve(capacity); }

  // Returns the buffer that came back last, whose lines are likeliest to be cached, or an empty one
  // if none is idle.
  Buffer Take() ABSL_LOCKS_EXCLUDED(mutex) {
    const MutexLock lock(mutex);
    if (idle.empty()) return {};
    Buffer buffer = std::move(idle.back());
    idle.pop_back();
    return buffer;
  }

  // Keeps `buffer` for reuse, or frees it if enough are idle.
  void Return(Buffer buffer) ABSL_LOCKS_EXCLUDED(mutex) {
    {
      const MutexLock lock(mutex);
      if (idle.size() < max_idle) return idle.push_back(std::move(buffer));
    }
    ReleasePages(buffer.bytes());
  }

  const size_t max_idle;
  Mutex mutex;
  std::vector<Buffer> idle ABSL_GUARDED_BY(mutex);
};

BufferPool::BufferPool(int64_t buffer_bytes, size_t max_idle)
    : buffer_bytes_(buffer_bytes), free_list_(std::make_shared<FreeList>(max_idle)) {}

absl::StatusOr<SharedBytes> BufferPool::Acquire(int64_t bytes,
                                                std::shared_ptr<const void> companion) const {
  assert(bytes >= 0 && bytes <= buffer_bytes_);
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
  if (pooled) owner->buffer = free_list_->Take();
  if (owner->buffer.bytes().empty()) {
    TS_ASSIGN_OR_RETURN(owner->buffer, Buffer::Allocate(Footprint(bytes)));
  }
  if (pooled) owner->free_list = free_list_;
  const std::span<std::byte> used = owner->buffer.bytes().first(bytes);
  return SharedBytes{std::move(owner), used};
}

}  // namespace tensorslice
