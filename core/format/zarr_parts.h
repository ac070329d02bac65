// The parts of Zarr's metadata. Where the JSON has another shape than they expect, these functions
// throw nlohmann's exceptions, which ReadZarrMetadata catches.
#pragma once

#include <array>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/status/statusor.h"
#include "format/chunking.h"
#include "zarr_index.h"

namespace tensorslice::format::zarr {

using Json = nlohmann::json;

// Version 3 says a type, a grid or a codec by a name, alone or with a configuration.
struct Extension {
  explicit Extension(const Json& json);

  std::string name;
  Json configuration = Json::object();
};

// Returns the number that `value` is or spells in decimal, or else null. Some writers quote
// numbers.
Json NumberOf(const Json& value);

// Fails unless `list` has up to kMaxRank integers, none below `least`. `what` names the list.
absl::StatusOr<Shape> ParseLengths(const Json& list, int64_t least, std::string_view what);

// Takes the type of either version.
absl::StatusOr<StoredType> ParseType(const Json& type);

absl::StatusOr<std::array<std::byte, 16>> ParseFill(const Json& value, StoredType element);

// Both complete `chunking`, whose shape must be that of the array's own grid. The second sets the
// byte order of `element`, and adds the levels of shards.
absl::Status ParseCodecsOfVersion2(const Json& metadata, StoredType element, Chunking& chunking);
absl::Status ParseCodecsOfVersion3(const Json& codecs, StoredType& element, Chunking& chunking,
                                   std::vector<Sharding>& shardings);

}  // namespace tensorslice::format::zarr
