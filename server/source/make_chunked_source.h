#pragma once

#include "server/stored_source.h"

namespace tensorslice::server {

absl::StatusOr<SourcePointer> MakeChunkedSource(Holding holding, SourceResources& resources);

// This is for a tensor that a RemoteBlob holds as it is, except perhaps for its strides.
SourcePointer MakeRemoteSource(Holding holding, SourceResources& resources);

}  // namespace tensorslice::server
