#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace tensorslice::cli {

// The file's first word that is no comment, so that the server's own file will do.
absl::StatusOr<std::string> ReadToken(const std::string& path);

}  // namespace tensorslice::cli
