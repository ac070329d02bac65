#pragma once

#include "server/stored_source.h"

namespace tensorslice::server {

// Does MakeSource's work for a tensor that has a chunking.
absl::StatusOr<SourcePointer> MakeChunkedSource(Holding holding, SourceResources& resources);

}  // namespace tensorslice::server
