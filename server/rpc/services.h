#pragma once

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/impl/service_type.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <memory>

#include "server/admission.h"
#include "server/log.h"
#include "server/metrics.h"
#include "server/scheduler.h"
#include "server/stall_watch.h"
#include "server/store.h"
#include "server/tokens.h"
#include "tensorslice/internal/buffer_pool.h"

namespace tensorslice::server {

struct Counts {
  std::atomic<int64_t> live_calls = 0;
  std::atomic<int64_t> sent_bytes = 0;
  std::atomic<int64_t> received_bytes = 0;
  std::atomic<int64_t> overloaded = 0;
  std::atomic<int64_t> stalled = 0;
};

// What calls work with. It outlives them all.
struct Resources {
  Store& store;
  Log& log;
  const Tokens* tokens;  // Null if calls need none.
  std::filesystem::path spool_directory;
  BufferPool buffers;
  StallWatch stalls;
  StallWatch heartbeats;  // Times how long calls have been silent.
  int64_t intake_bytes;   // What gRPC may buffer of one call's data.
  Metrics metrics;
  Counts counts;
  std::shared_ptr<Admission> admission;
  Scheduler scheduler;  // Last, so that its tasks end before the rest goes.
};

inline constexpr std::array kServiceNames = {"tensorslice.v1.ComputeService",
                                             "tensorslice.v1.StoreService"};

std::unique_ptr<grpc::Service> MakeComputeService(Resources& resources);
std::unique_ptr<grpc::Service> MakeStoreService(Resources& resources);

// It also gets, and refuses, every call that no other service has.
std::unique_ptr<grpc::CallbackGenericService> MakeReflectionService(Resources& resources);

}  // namespace tensorslice::server
