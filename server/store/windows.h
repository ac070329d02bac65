// A range of a Fortran-order tensor's result is spread thinly over the whole file, and the next
// range lies in the same pages and cache lines. So a stream of such ranges is served from large
// windows of the result, each computed at once and kept for the ranges that follow.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "expiring_cache.h"
#include "tensorslice/strided_copy.h"
#include "tensorslice/tensor.h"

namespace tensorslice::server {

// Room for a few windows, to be shared by all sources.
class WindowCache : public ExpiringCache<Buffer> {
 public:
  explicit WindowCache(int64_t window_bytes);

  int64_t window_bytes() const { return window_bytes_; }

 private:
  int64_t window_bytes_;
};

// One source's windows. Thread-safe.
class Windows {
 public:
  using Compute = absl::FunctionRef<absl::Status(ElementRange, std::span<std::byte>)>;

  // Neighbouring ranges run side by side, and want the same window. If `may_wait`, one computes it
  // for all. A compute thread must not wait: it can pick up a range in the middle of another.
  Windows(std::shared_ptr<WindowCache> cache, bool may_wait);

  // The size of the largest window.
  int64_t max_bytes() const { return cache_->window_bytes(); }

  // Whether windows would save much on `range`, of a source that is `in_memory` or must be fetched.
  bool PayOff(const StridedCopy& copy, ElementRange range, bool in_memory) const;

  // Writes `range` of `copy` to `out`, from windows that are cached or else made by `compute`.
  absl::Status Copy(const StridedCopy& copy, ElementRange range, Compute compute,
                    std::span<std::byte> out) const;

 private:
  absl::StatusOr<std::shared_ptr<const Buffer>> Get(const StridedCopy& copy, ElementRange window,
                                                    Compute compute) const;

  std::shared_ptr<WindowCache> cache_;
  bool may_wait_;
  uint64_t serial_;  // Tells this source's windows from others'.
  mutable std::mutex mutex_;
};

}  // namespace tensorslice::server
