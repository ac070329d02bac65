#pragma once

#include <string>

#include "commands/commands.h"

namespace tensorslice::cli {

// Returns `status`. If the status says that no tensor is called `name`, adds what was probably
// meant: a stored name, or with `may_be_file` a local file.
absl::Status ExplainMiss(const absl::Status& status, const std::string& name, bool may_be_file,
                         const Context& context);

// Returns "; did you mean ...?" with the nearest stored name or folder, or nothing if none is near.
// Searches for a second at most.
std::string SuggestName(const std::string& name, const Context& context);

}  // namespace tensorslice::cli
