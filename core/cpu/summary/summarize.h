#pragma once

#include <cstddef>
#include <span>

#include "tensorslice/internal/summary_input.h"

namespace tensorslice::cpu {

// Writes `range` of a plan that has a summary, and computes few results that this does not read.
absl::Status Summarize(const Plan& plan, const SummaryInput& input, const Workers& workers,
                       ElementRange range, std::span<std::byte> out);

}  // namespace tensorslice::cpu
