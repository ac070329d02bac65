#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "catalog.h"

namespace tensorslice::server {

// A file that says that it holds a name.
struct Claim {
  std::string path;
  absl::StatusOr<FoundTensor> tensor;
};

struct SearchResult {
  std::vector<Claim> claims;         // They are all of one rank.
  bool is_stale = false;             // If so, they are of indexes whose shards are gone.
  std::vector<std::string> visited;  // The outcome depends on these folders and files alone.
  absl::Status obstacle;  // It says why some place that might hold the name could not be searched.
  std::string hint;       // It names a file that would hold the name, if it had the key.
  absl::Status skipped;   // It says why a file that seems to be meant is not served.
  std::optional<format::Labels> group;  // A name that ends in '/' may be a group's.
};

enum class Reach : uint8_t {
  kFirstRank,    // It probes for the likeliest names of those files.
  kEveryRank,    // It does that for all files, aliases and Zarr arrays.
  kAnySpelling,  // It lists each folder on the way.
};

// Finds the claims to `name`, which has the catalog's prefix. This may block.
SearchResult Search(const Catalog& catalog, std::string_view name, Reach reach);

}  // namespace tensorslice::server
