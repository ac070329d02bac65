#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "joins/joins.h"

namespace tensorslice::server {

inline constexpr const char* kWildcards = "*?[";

inline bool HasWildcard(std::string_view text) {
  return text.find_first_of(kWildcards) != std::string_view::npos;
}

// Returns the parts of a glob, without those that are empty or ".".
std::vector<std::string> PartsOfGlob(const std::string& glob);

// Returns the mounts' names that the parts match, in natural order, without those that a declared
// join hides. A wildcard stays within its part, and the part "**" stands for any number of folders.
// A part without a wildcard is taken on trust, unless it is the last and the search
// `confirms_last`.
absl::StatusOr<Matches> ExpandGlob(std::span<const std::string> parts, bool confirms_last,
                                   const Joins& joins, const Workers& waiters);

// Compares runs of digits by their values, so that "d9" comes before "d10".
bool ComesNaturallyBefore(std::string_view a, std::string_view b);

}  // namespace tensorslice::server
