#include "tensorslice/internal/buffer_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <mutex>
#include <utility>
#include <vector>

#include "tensorslice/internal/status_macros.h"
#include "tensorslice/tensor.h"

namespace tensorslice {

namespace {

// The allocator would keep them for the one thread that asked, while others take new ones.
void GivePagesBack(std::span<std::byte> bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  void* start = bytes.data();
  size_t size = bytes.size();
  if (std::align(page, page, start, size) != nullptr)
    madvise(start, size / page * page, MADV_DONTNEED);
}

}  // namespace

struct BufferPool::Shelf {
  explicit Shelf(size_t capacity) : max_idle(capacity) { idle.reserve(capacity); }

  // The buffer that came back last, whose lines are likeliest to be cached; empty if there is none.
  Buffer Take() {
    const std::lock_guard lock(mutex);
    if (idle.empty()) return {};
    Buffer buffer = std::move(idle.back());
    idle.pop_back();
    return buffer;
  }

  void Return(Buffer buffer) {
    if (const std::lock_guard lock(mutex); idle.size() < max_idle)
      return idle.push_back(std::move(buffer));
    GivePagesBack(buffer.bytes());
  }

  const size_t max_idle;
  std::mutex mutex;
  std::vector<Buffer> idle;
};

BufferPool::BufferPool(int64_t buffer_bytes, size_t max_idle)
    : buffer_bytes_(buffer_bytes), shelf_(std::make_shared<Shelf>(max_idle)) {}

absl::StatusOr<SharedBytes> BufferPool::Acquire(int64_t bytes,
                                                std::shared_ptr<const void> companion) const {
  struct Loan {
    ~Loan() {
      if (shelf) shelf->Return(std::move(buffer));
    }
    std::shared_ptr<const void> companion;
    Buffer buffer;
    std::shared_ptr<Shelf> shelf;
  };
  const bool pooled = IsPooled(bytes);
  auto loan = std::make_shared<Loan>();
  loan->companion = std::move(companion);
  if (pooled) loan->buffer = shelf_->Take();
  if (loan->buffer.bytes().empty()) {
    TS_ASSIGN_OR_RETURN(loan->buffer, Buffer::Allocate(Footprint(bytes)));
  }
  if (pooled) loan->shelf = shelf_;
  const std::span<std::byte> lent = loan->buffer.bytes().first(bytes);
  return SharedBytes{std::move(loan), lent};
}

}  // namespace tensorslice
