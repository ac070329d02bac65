// What may be a tensor's name. Nothing here touches a file.
#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace tensorslice::server {

// Whether `path` is relative, and each of its parts leads one level down.
bool IsPlainPath(std::string_view path);

// Checks what holds for every name. A key within a file may be any text, so that is little.
absl::Status CheckName(std::string_view name);

// An upload's name becomes a path, which must be plain, visible and fit for a file system.
absl::Status CheckUploadName(std::string_view name);

}  // namespace tensorslice::server
