#pragma once

#include <span>
#include <string>

#include "mounts/mount.h"
#include "storage/caches.h"

namespace tensorslice::server {

// Returns the folder of a zip archive that has one of the files `markers`: the archive's top, or
// the one folder in it that does. If several do, that is the top too, and if none does, null. The
// folder lists only folders. `caches` must outlive all that comes of it.
absl::StatusOr<FolderPointer> OpenZipFolder(const BlobPointer& archive,
                                            std::span<const std::string> markers, Caches& caches);

}  // namespace tensorslice::server
