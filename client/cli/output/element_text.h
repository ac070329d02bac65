#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "tensorslice/layout.h"

namespace tensorslice::cli {

// Gives an element's text from its position in row-major order.
using ElementText = std::function<std::string(int64_t)>;

// Chooses one style for all elements of a tensor, as NumPy does (with ml_dtypes, for the types it
// lacks). `bytes` are the tensor's dense form, and must outlive the result.
ElementText StyleElements(const TensorSpec& spec, std::span<const std::byte> bytes);

}  // namespace tensorslice::cli
