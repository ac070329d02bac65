#pragma once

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

// Reuses buffers of one size, because faulting in fresh pages costs more than filling them.
// Thread-safe. Buffers may outlive the pool.
class BufferPool {
 public:
  // The pool keeps at most `max_idle` unused buffers, and frees any more that come back.
  BufferPool(int64_t buffer_bytes, size_t max_idle);

  int64_t buffer_bytes() const { return buffer_bytes_; }

  // Returns `bytes` uninitialised bytes, which must be at most buffer_bytes(). A small request is
  // allocated on its own, so as not to tie up a whole buffer. `companion` is kept alive for as long
  // as the bytes are. Fails if memory runs out.
  absl::StatusOr<SharedBytes> Acquire(int64_t bytes,
                                      std::shared_ptr<const void> companion = nullptr) const;

  // Returns how much memory Acquire ties up for a request of `bytes`.
  int64_t Footprint(int64_t bytes) const { return IsPooled(bytes) ? buffer_bytes_ : bytes; }

 private:
  struct FreeList;

  bool IsPooled(int64_t bytes) const { return bytes > buffer_bytes_ / 16; }

  int64_t buffer_bytes_;
  std::shared_ptr<FreeList> free_list_;
};

}  // namespace tensorslice
