#pragma once

#include <grpc/grpc.h>

#include <mutex>

namespace tensorslice::wire {

// Keeps gRPC initialised until the process ends. Otherwise it shuts down with its last object, and
// after a bulk transfer gRPC 1.51 then waits up to ten seconds for an idle poller.
inline void KeepGrpcRunning() {
  static std::once_flag once;
  std::call_once(once, grpc_init);
}

}  // namespace tensorslice::wire
