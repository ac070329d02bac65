#include "body_pool.h"

#include <utility>

#include "tensorslice/internal/status_macros.h"

namespace tensorslice::remote {
namespace {

constexpr int64_t kLeastPooledBytes = 64 << 10;  // The allocator reuses smaller ones well.

}  // namespace

absl::StatusOr<SharedBytes> BodyPool::Acquire(int64_t bytes) {
  auto buffer = std::make_unique<Buffer>();
  if (bytes >= kLeastPooledBytes) {
    const MutexLock lock(mutex_);
    if (const auto fit = idle_.lower_bound(bytes);
        fit != idle_.end() && fit->first <= bytes + bytes / 2) {
      idle_bytes_ -= fit->first;
      *buffer = std::move(idle_.extract(fit).mapped());
    }
  }
  if (buffer->bytes().empty()) {
    TS_ASSIGN_OR_RETURN(*buffer, Buffer::Allocate(bytes));
  }
  const std::span<std::byte> wanted = buffer->bytes().first(bytes);
  const auto give_back = [pool = shared_from_this()](Buffer* used) {
    pool->TakeBack(std::move(*std::unique_ptr<Buffer>(used)));
  };
  return SharedBytes{std::shared_ptr<Buffer>(buffer.release(), give_back), wanted};
}

void BodyPool::TakeBack(Buffer buffer) {
  const int64_t bytes = std::ssize(buffer.bytes());
  const MutexLock lock(mutex_);
  if (bytes < kLeastPooledBytes || idle_bytes_ + bytes > max_idle_bytes_) return;
  idle_bytes_ += bytes;
  idle_.emplace(bytes, std::move(buffer));
}

void BodyPool::DropIdle() {
  MutexLock lock(mutex_);
  const auto dropped = std::exchange(idle_, {});
  idle_bytes_ = 0;
  lock.Unlock();
}

}  // namespace tensorslice::remote
