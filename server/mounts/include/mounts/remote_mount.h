#pragma once

#include <memory>

#include "mounts/mount.h"
#include "remote/object_store.h"

namespace tensorslice::server {

// Returns a bucket, or what lies below a URL, whose path is empty or ends in '/'. This does not
// touch the network. `caches` and `counts` must outlive the mount.
absl::StatusOr<std::unique_ptr<Mount>> MakeRemoteMount(remote::Location location,
                                                       const remote::RemoteOptions& options,
                                                       Caches& caches,
                                                       remote::RequestCounts& counts);

}  // namespace tensorslice::server
