// Nameless files, for what does not fit in memory.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "io/file.h"
#include "tensorslice/internal/buffer_pool.h"

namespace tensorslice::io {

// Returns TMPDIR, or else /var/tmp if that is writable, since /tmp is often kept in memory.
std::string TemporaryDirectory();

// Returns an empty file in `directory`. Errors call the file `name`.
absl::StatusOr<File> OpenSpoolFile(const std::filesystem::path& directory, const std::string& name);

// Returns memory whose pages the system can write out, to space that is claimed now. `companion` is
// kept alive for as long as it is.
absl::StatusOr<SharedBytes> MapSpoolFile(const std::filesystem::path& directory, int64_t bytes,
                                         std::shared_ptr<const void> companion);

}  // namespace tensorslice::io
