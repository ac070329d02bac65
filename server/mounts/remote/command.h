// Command lines in settings.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tensorslice::remote {

// Splits as a shell does, with quotes and backslashes, but expands nothing.
std::vector<std::string> SplitWords(std::string_view line);

// Runs a command without a shell, and returns its output. It is killed after a minute, or when the
// thread's StopScope ends. Its errors may hold secrets, so they are dropped.
absl::StatusOr<std::string> OutputOf(std::string_view command);

}  // namespace tensorslice::remote
