// Lists of ids, as people and other programs write them.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "tensorslice/index.h"

namespace tensorslice::cli {

// Reads the ids in a text file, a JSON list or a .npy file. The path "-" is standard input.
absl::StatusOr<IndexList> ReadIds(const std::string& path);

// Returns the index that picks `ids` along `axis`, which counts from the end if it is negative.
// Fails if no tensor can have that axis.
absl::StatusOr<Index> TakeAlong(IndexList ids, int64_t axis);

}  // namespace tensorslice::cli
