#pragma once

#include <memory>

#include "hdf5/reader.h"
#include "remote/counts.h"
#include "storage/caches.h"

namespace tensorslice::server {

// What all mounts of a store share. It must outlive them.
struct SharedParts {
  SharedParts(const std::shared_ptr<Admission>& admission, int64_t chunk_cache_bytes)
      : caches(admission, chunk_cache_bytes), hdf5(admission) {}

  Caches caches;
  remote::RequestCounts remote_counts;
  hdf5::Reader hdf5;
};

}  // namespace tensorslice::server
