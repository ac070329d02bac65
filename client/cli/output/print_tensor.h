#pragma once

#include <ostream>

#include "output/excerpt.h"

namespace tensorslice::cli {

// Writes what Python's print() writes for the same NumPy array, with default print options.
void PrintTensor(const Excerpt& excerpt, std::ostream& out);

}  // namespace tensorslice::cli
