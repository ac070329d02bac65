#include "wire/process.h"

#include <malloc.h>

#include <cstdlib>

#include "absl/synchronization/mutex.h"

namespace tensorslice::wire {

void PrepareProcess() {
  // Debian's Abseil aborts on lock orders that gRPC uses, and checking them is slow.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  // gRPC's own lines follow no format of ours, and any stranger's failed handshake adds one.
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);  // NOLINT(concurrency-mt-unsafe)

#ifdef __GLIBC__
  // By default glibc hands message-sized blocks back to the kernel, and every message then pays
  // for fresh pages.
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread exists yet.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  // NOLINTEND(concurrency-mt-unsafe)
#endif
}

}  // namespace tensorslice::wire
