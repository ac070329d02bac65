#pragma once

#include <cstddef>
#include <span>

#include "tensorslice/internal/summary_input.h"

namespace tensorslice::cpu {

// Performs a transfer from the results of a summary, and computes few that it does not read.
absl::Status Summarize(const Transfer& transfer, const SummaryInput& input, const Workers& workers,
                       std::span<std::byte> out);

}  // namespace tensorslice::cpu
