#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"

namespace tensorslice {

// Bytes that last as long as any copy of `owner`, which may be dropped on any thread.
struct SharedBytes {
  std::shared_ptr<void> owner;
  std::span<std::byte> bytes;
};

// Reuses buffers, because faulting in fresh pages costs more than filling them. Thread-safe. Copies
// share their buffers, which may outlive them all.
class BufferPool {
 public:
  struct Options {
    // If set, every buffer has this size, and no request may be larger. Otherwise a request may get
    // a buffer of up to one and a half times its size.
    int64_t buffer_bytes = 0;

    int64_t max_idle_bytes = 0;  // Buffers that come back beyond this are freed.
  };

  BufferPool();  // Keeps nothing.
  explicit BufferPool(const Options& options);

  int64_t buffer_bytes() const { return buffer_bytes_; }

  // Returns `bytes` uninitialised bytes. A small request is allocated on its own, so as not to tie
  // up a whole buffer. `companion` is kept alive for as long as the bytes are. Fails if memory runs
  // out.
  absl::StatusOr<SharedBytes> Acquire(int64_t bytes,
                                      std::shared_ptr<const void> companion = nullptr) const;

  // Returns the size of a new buffer for a request of `bytes`.
  int64_t Footprint(int64_t bytes) const {
    return IsPooled(bytes) ? std::max(buffer_bytes_, bytes) : bytes;
  }

  void DropIdle() const;

 private:
  class FreeList;

  bool IsPooled(int64_t bytes) const { return bytes > max_unpooled_bytes_; }

  int64_t buffer_bytes_;
  int64_t max_unpooled_bytes_;
  std::shared_ptr<FreeList> free_list_;
};

}  // namespace tensorslice
