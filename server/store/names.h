// What may be a tensor's name. Nothing here touches a file.
#pragma once

#include <array>
#include <string_view>

#include "absl/status/status.h"

namespace tensorslice::server {

// A folder with one of these is a Zarr array or group.
inline constexpr std::array kZarrMetadataNames = {"zarr.json", ".zarray", ".zgroup"};

// Whether `path` is relative, and each of its parts leads one level down.
bool IsPlainPath(std::string_view path);

// Checks what holds for every name. A key within a file may be any text, so that is little.
absl::Status CheckName(std::string_view name);

// An upload's name becomes a path, which must be plain, visible and fit for a file system.
absl::Status CheckUploadName(std::string_view name);

}  // namespace tensorslice::server
