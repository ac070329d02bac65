#pragma once

#include <atomic>
#include <cstdint>

namespace tensorslice::remote {

// Counts the requests to buckets and web servers.
struct RequestCounts {
  std::atomic<int64_t> requests = 0;
  std::atomic<int64_t> retries = 0;
  std::atomic<int64_t> received_bytes = 0;
  std::atomic<int64_t> under_way = 0;
};

}  // namespace tensorslice::remote
