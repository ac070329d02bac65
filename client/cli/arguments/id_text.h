// Ids as text. docs/command.md lists the forms, and those that are refused as ambiguous.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "tensorslice/index.h"

namespace tensorslice::cli {

absl::StatusOr<IndexList> ParseIdText(std::string_view text);

// Fails if an index cannot hold so many ids.
absl::Status CheckIdCount(int64_t count);

}  // namespace tensorslice::cli
