#pragma once

#include <string>
#include <utility>
#include <vector>

#include "invocation.h"
#include "tensorslice/tensor.h"

namespace tensorslice::cli {

// Returns the lines that sum up the elements, each with its label. The tensor must have an
// element, and its type must not be packed.
std::vector<std::pair<std::string, std::string>> Summarise(const Tensor& elements);

// Returns a matrix as coloured text, two rows to a line, and then a legend. Each element is `zoom`
// pixels high and wide.
std::string Draw(const Tensor& matrix, int64_t zoom, const Shading& shading);

}  // namespace tensorslice::cli
