// How the names of files and of tensors relate. Touches no file.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"

namespace tensorslice::server {

enum class FileKind : uint8_t { kUpload, kNpy, kShardIndex, kSafetensors };

// In lower case, with its dot.
std::string_view SuffixOf(FileKind kind);

// Whether such a file holds tensors by key, rather than just one.
constexpr bool HasKeys(FileKind kind) {
  return kind == FileKind::kShardIndex || kind == FileKind::kSafetensors;
}

// The kind that the suffix, in any case, stands for.
std::optional<FileKind> KindOf(std::string_view file_name);

// Whether `path` is relative, and each of its parts leads one level down.
bool IsPlainPath(std::string_view path);

// What holds for every name. A key within a file may be any text, so this is little.
absl::Status CheckName(std::string_view name);

// An upload's name becomes a path, which must be plain, visible and fit for a file system.
absl::Status CheckUploadName(std::string_view name);

}  // namespace tensorslice::server
