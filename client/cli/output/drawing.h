// Draws numbers with text.
#pragma once

#include <string>

#include "invocation.h"
#include "tensorslice/tensor.h"

namespace tensorslice::cli {

// Returns a line that shows how the elements are spread, or nothing if they are all the same. Their
// type must have a magnitude.
std::string DrawHistogram(const Tensor& elements);

// Returns a matrix as coloured text, two rows to a line, and then a legend. Each element is `zoom`
// pixels high and wide.
std::string Draw(const Tensor& matrix, int64_t zoom, const Shading& shading);

}  // namespace tensorslice::cli
