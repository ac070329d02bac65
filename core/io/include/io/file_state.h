// What two calls of stat(2) say about whether a file has changed.
#pragma once

#include <chrono>
#include <string>

#include "io/file.h"

namespace tensorslice::io {

// Whether both statuses are of one file.
bool SameFile(const FileStatus& a, const FileStatus& b);

// Whether the size and the modification time agree. Renaming or unlinking a file changes neither.
bool SameSizeAndTime(const FileStatus& a, const FileStatus& b);

// Whether both are of one file, and nothing about it has changed between them.
bool SameState(const FileStatus& a, const FileStatus& b);

// Whether any change after `time` is sure to show in the file's times. One within the same tick of
// the file system's clock as the last would not.
bool HasSettled(const FileStatus& status,
                std::chrono::system_clock::time_point time = std::chrono::system_clock::now());

// Returns bytes that are equal for two statuses if SameState holds and the file has settled. For a
// file that has not, they are unlike any others.
std::string FingerprintOf(const FileStatus& status);

}  // namespace tensorslice::io
