#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "invocation.h"

namespace tensorslice::cli {

// Parses `arguments`, which are those after the program's name, and reads the files of indexes, ids
// and keys that they name. Any error is one of usage.
absl::StatusOr<Invocation> ParseCommandLine(std::span<const char* const> arguments);

}  // namespace tensorslice::cli
