// What the name of an output says of its format.
#pragma once

#include <span>
#include <string>

#include "encode/encoder.h"
#include "invocation.h"

namespace tensorslice::cli {

using format::KeyedSpec;

// Returns the encoder for the output's extension, or fails if that format cannot hold the results.
// Touches no file.
EncoderOrError EncoderFor(const OutputOptions& output, std::span<const KeyedSpec> results);

// Returns the extension in lower case, with its dot.
std::string ExtensionOf(const std::string& path);

// Whether the output's format has a key for each of several tensors.
bool HoldsSeveral(const OutputOptions& output);

}  // namespace tensorslice::cli
