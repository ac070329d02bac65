#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "server/acceptor.h"
#include "server/client_memory.h"
#include "server/credentials.h"
#include "server/metrics.h"
#include "server/peer.h"
#include "server/stall_watch.h"
#include "server/step_chain.h"
#include "server/store.h"

namespace tensorslice::server {

struct Counts {
  std::atomic<int64_t> live_calls = 0;
  std::atomic<int64_t> local_connections = 0;
  std::atomic<int64_t> sent_bytes = 0;
  std::atomic<int64_t> placed_bytes = 0;
  std::atomic<int64_t> received_bytes = 0;
  std::atomic<int64_t> overloaded = 0;
  std::atomic<int64_t> stalled = 0;
};

// What calls work with. Outlives every call.
struct Resources {
  Store& store;
  Log& log;
  const Credentials& credentials;
  StallWatch stalls;           // Times each read and write.
  StallWatch heartbeats;       // Times how long calls have been silent.
  int64_t receive_window = 0;  // A client may send this much ahead on one call.
  ClientMemories client_memories;
  bool serves_metrics = false;
  std::atomic<bool> is_ready = true;
  Metrics metrics;
  Counts counts;
  Engine engine;  // Declared last, so that its tasks stop before the members above are destroyed.
};

inline constexpr std::array kServiceNames = {"tensorslice.v1.ComputeService",
                                             "tensorslice.v1.StoreService"};

// Returns the few metrics that GetServerInfo gives.
std::map<std::string, double> MetricsOfLoad(const Resources& resources);

// The arguments must outlive the result.
std::vector<SampledMetric> SampledMetricsOf(const Resources& resources, const Acceptor& acceptor);

}  // namespace tensorslice::server
