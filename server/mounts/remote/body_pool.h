#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "tensorslice/internal/buffer_pool.h"
#include "tensorslice/internal/mutex.h"
#include "tensorslice/tensor.h"

namespace tensorslice::remote {

// Reuses the buffers of responses, whose sizes vary, because faulting in fresh pages costs more
// than receiving into them. Thread-safe. Must be owned by a shared_ptr.
class BodyPool : public std::enable_shared_from_this<BodyPool> {
 public:
  explicit BodyPool(int64_t max_idle_bytes) : max_idle_bytes_(max_idle_bytes) {}

  absl::StatusOr<SharedBytes> Acquire(int64_t bytes);

  void DropIdle();

 private:
  void TakeBack(Buffer buffer);

  const int64_t max_idle_bytes_;
  Mutex mutex_;
  std::multimap<int64_t, Buffer> idle_ ABSL_GUARDED_BY(mutex_);  // By their sizes.
  int64_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensorslice::remote
