#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "invocation.h"

namespace tensorslice::cli {

// `arguments` are those after the program's name.
absl::StatusOr<Invocation> ParseCommandLine(std::span<const char* const> arguments);

}  // namespace tensorslice::cli
