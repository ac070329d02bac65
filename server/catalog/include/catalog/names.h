// What may be a tensor's name. Nothing here touches a file.
#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"

namespace tensorslice::server {

inline constexpr size_t kMaxNameBytes = 1024;

// Checks what holds for every name. A key within a file may be any text, so that is little.
absl::Status CheckName(std::string_view name);

// An upload's name becomes a path, which must be plain, visible and fit for a file system.
absl::Status CheckUploadName(std::string_view name);

}  // namespace tensorslice::server
