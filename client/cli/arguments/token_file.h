#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace tensorslice::cli {

// Returns the file's first word outside comment lines, so that the server's own token file will do.
// Fails if there is none.
absl::StatusOr<std::string> ReadToken(const std::string& path);

}  // namespace tensorslice::cli
