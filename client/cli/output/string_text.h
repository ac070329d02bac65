// Elements of the text types, for people. `element` is all the bytes of one.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "tensorslice/data_type.h"

namespace tensorslice::cli {

// Returns the text as Python's repr does. No control character gets through to a terminal.
std::string PythonLiteral(DataType type, std::span<const std::byte> element);

}  // namespace tensorslice::cli
