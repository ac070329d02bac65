#pragma once

#include <memory>

#include "mount.h"
#include "shared_parts.h"

namespace tensorslice::server {

// Returns the top of a zipped Zarr store. Fails with kUnsupportedFormat on any other zip archive.
// The references must outlive it and all that comes of it.
absl::StatusOr<std::unique_ptr<Folder>> OpenZippedStore(const Folder::File& archive,
                                                        const format::FormatTable& formats,
                                                        SharedParts& resources);

}  // namespace tensorslice::server
