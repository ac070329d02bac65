// What depends on the gRPC library that is loaded.
#pragma once

#include <grpc/grpc.h>
#include <grpcpp/grpcpp.h>

#include <mutex>
#include <sstream>
#include <utility>

namespace tensorslice::wire {

// Keeps gRPC initialised until the process ends. Otherwise it shuts down with its last object, and
// after a bulk transfer gRPC 1.51 then waits up to ten seconds for an idle poller.
inline void KeepGrpcRunning() {
  static std::once_flag once;
  std::call_once(once, grpc_init);
}

inline bool GrpcIsAtLeast(int major, int minor) {
  std::pair<int, int> version;
  char dot = 0;
  std::istringstream(grpc::Version()) >> version.first >> dot >> version.second;
  return version >= std::pair(major, minor);
}

// Returns whether the library predates the fixes of gRPC's known vulnerabilities. The last of them,
// CVE-2024-7246, was mended in 1.65.4.
inline bool GrpcHasKnownFaults() { return !GrpcIsAtLeast(1, 66); }

// Returns whether to give HTTP/2 a flow-control window of fixed size. Current releases widen a slow
// reader's window to hundreds of megabytes unless they have one. 1.51 keeps its window small, and
// with a fixed one would move only a megabyte for each round trip.
inline bool GrpcNeedsFixedWindow() { return GrpcIsAtLeast(1, 83); }

}  // namespace tensorslice::wire
