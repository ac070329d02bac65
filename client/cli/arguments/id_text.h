// Ids as text. docs/command.md lists the forms, and those that are refused as ambiguous.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "tensorslice/index.h"

namespace tensorslice::cli {

absl::StatusOr<IndexList> ParseIdText(std::string_view text);

// Fails if an index cannot hold so many ids.
absl::Status CheckIdCount(int64_t count);

template <typename... Args>
absl::Status InvalidIds(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

}  // namespace tensorslice::cli
