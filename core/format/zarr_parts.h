// The parts of Zarr's metadata. Where the JSON has another shape than they expect, these functions
// throw nlohmann's exceptions, which ReadZarrMetadata catches.
#pragma once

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

inline bool IsVariableText(std::string_view type) {
  return type == "string" || type == "bytes" || type == "variable_length_bytes";
}

// Takes the type of either version. Text of variable length gets a length of 1.
absl::StatusOr<StoredType> ParsePlainType(const Json& type);

// Takes structures too.
absl::StatusOr<ElementType> ParseType(const Json& type, int depth = 0);

// Returns the fill of a Chunking, for records of `type`.
absl::StatusOr<std::string> ParseFill(const Json& value, const ElementType& type, bool is_variable);

// Both complete `chunking`, whose shape must be that of the array's own grid. The second sets the
// byte order of `element`, and adds the levels of shards.
absl::Status ParseCodecsOfVersion2(const Json& metadata, StoredType element, Chunking& chunking);
absl::Status ParseCodecsOfVersion3(const Json& codecs, StoredType& element, Chunking& chunking,
                                   std::vector<Sharding>& shardings);

}  // namespace tensorslice::format::zarr
