#pragma once

#include <cstdint>
#include <string>

#include "format/inflater.h"
#include "storage/blob.h"
#include "storage/caches.h"

namespace tensorslice::format {

// Returns a member of a zip archive as a blob, which errors call `path`. A whole read leaves out
// `header_bytes`. With `caches`, readers share what is known of the member's checksum, and of a
// deflated member what has been inflated.
absl::StatusOr<BlobPointer> OpenMemberBlob(BlobPointer archive, const ZipMember& member,
                                           std::string path, Caches* caches,
                                           int64_t header_bytes = 0);

}  // namespace tensorslice::format
