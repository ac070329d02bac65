// What may be a tensor's name. Nothing here touches a file.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace tensorslice::server {

inline constexpr size_t kMaxNameBytes = 1024;

// Checks what holds for every name. A key within a file may be any text, so that is little.
absl::Status CheckName(std::string_view name);

// Returns what the names of a numbered series share: the name with "#" for each run of digits.
std::string SeriesOf(std::string_view name);

// Returns the name without that many last parts, or no value if it has too few. The result is empty
// or ends in '/'.
std::optional<std::string> FolderAbove(std::string_view name, int levels);

// An upload's name becomes a path, which must be plain, visible and fit for a file system.
absl::Status CheckUploadName(std::string_view name);

}  // namespace tensorslice::server
