// The index of a sharded checkpoint: JSON whose "weight_map" gives the file that holds each key.
#pragma once

#include "absl/status/statusor.h"
#include "format/contents.h"

namespace tensorslice::format {

// Every entry of the result names a shard.
absl::StatusOr<Contents> ReadShardIndex(const HeaderSource& file);

}  // namespace tensorslice::format
