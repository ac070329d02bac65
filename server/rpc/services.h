#pragma once

#include <grpcpp/impl/service_type.h>

#include <filesystem>
#include <memory>

#include "server/scheduler.h"
#include "server/store.h"
#include "tensorslice/internal/buffer_pool.h"

namespace tensorslice::server {

// What calls work with. It outlives them all.
struct Resources {
  Store& store;
  std::filesystem::path spool_directory;
  BufferPool buffers;
  Scheduler scheduler;  // Last, so that its tasks end before the rest goes.
};

std::unique_ptr<grpc::Service> MakeComputeService(Resources& resources);
std::unique_ptr<grpc::Service> MakeStoreService(Resources& resources);

}  // namespace tensorslice::server
