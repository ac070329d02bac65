// How the names of files and of tensors relate. Touches no file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace tensorslice::server {

enum class FileKind : uint8_t { kUpload, kNpy, kShardIndex, kSafetensors };

// In lower case, with its dot.
std::string_view SuffixOf(FileKind kind);

// Whether such a file holds tensors by key, rather than just one.
constexpr bool HasKeys(FileKind kind) {
  return kind == FileKind::kShardIndex || kind == FileKind::kSafetensors;
}

// A file's name, taken apart.
struct NameParts {
  FileKind kind;
  std::string stem;  // Its part of its tensors' names.
};

// None unless the suffix, in any case, is that of some kind.
std::optional<NameParts> SplitFileName(std::string_view file_name);

// The inverse: the usual names, in lower and in upper case, of such a file.
std::vector<std::string> FileNamesFor(const std::string& stem, FileKind kind);

// Whether the directory is one array or group, whose files are not worth naming one by one.
bool IsForeignDirectory(std::string_view path);

// The error that says why the file at `path`, which is of no kind, is not served.
absl::Status WhySkipped(std::string_view path);

// Whether `path` is relative, and each of its parts leads one level down.
bool IsPlainPath(std::string_view path);

// What holds for every name. A key within a file may be any text, so this is little.
absl::Status CheckName(std::string_view name);

// An upload's name becomes a path, which must be plain, visible and fit for a file system.
absl::Status CheckUploadName(std::string_view name);

}  // namespace tensorslice::server
