#pragma once

#include <string>

#include "commands/commands.h"

namespace tensorslice::cli {

// Returns `status`, with what was probably meant if it says that there is no tensor of that name.
// If the name `may_be_file`, that can be a local one.
absl::Status ExplainMiss(const absl::Status& status, const std::string& name, bool may_be_file,
                         const Context& context);

// Returns "; did you mean ...?" with the nearest stored name or folder, or nothing if none is near.
// It takes a second at most.
std::string SuggestName(const std::string& name, const Context& context);

}  // namespace tensorslice::cli
