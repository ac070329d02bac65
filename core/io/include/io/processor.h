#pragma once

#include <string>

namespace tensorslice::io {

// Returns the model of this machine's CPU, or an empty text if the system does not say.
const std::string& ProcessorName();

}  // namespace tensorslice::io
