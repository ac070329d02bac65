#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice {

// Threads that share a task, within the caller's StopScope. This base class has only the caller's.
class Workers {
 public:
  Workers() = default;
  virtual ~Workers() = default;

  // Returns how many threads can work at once, the caller's included.
  virtual int size() const { return 1; }

  // Calls `work(0)`. Up to `count - 1` threads that come free before that returns each call `work`
  // with the next number. Returns the first error, once all calls have returned.
  virtual absl::Status Share(int /*count*/,
                             absl::FunctionRef<absl::Status(int worker)> work) const {
    return work(0);
  }

  // Calls `work` for each item below `count`, starting them in order. After an error, no more
  // start. Of several errors, that of the first item counts, whichever came sooner.
  absl::Status ForEach(int64_t count, absl::FunctionRef<absl::Status(int64_t item)> work) const {
    std::atomic<int64_t> next = 0;
    Mutex mutex;
    int64_t first_failed = count;
    absl::Status error;
    const auto take_items = [&](int /*worker*/) {
      for (int64_t item = 0; (item = next++) < count;) {
        absl::Status status = work(item);
        if (status.ok()) continue;
        next = count;
        const MutexLock lock(mutex);
        if (item > first_failed) continue;
        first_failed = item;
        error = std::move(status);
      }
      return absl::OkStatus();
    };
    error.Update(count <= 1
                     ? take_items(0)
                     : Share(static_cast<int>(std::min<int64_t>(count, size())), take_items));
    return error;
  }
};

}  // namespace tensorslice
