#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "format/conventions.h"
#include "tensorslice/decoding.h"

namespace tensorslice::server {

// Returns what restates numbers that have the units `own` in those of `first`, or no value if they
// agree as they are. Only counts of time since a date are ever restated. The error says what
// differs, with the first one's named first.
absl::StatusOr<std::optional<Recount>> RecountInto(const format::Meaning& first,
                                                   const format::Meaning& own);

}  // namespace tensorslice::server
