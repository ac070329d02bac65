#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "tensorslice/internal/summary_input.h"

namespace tensorslice::cpu {

// Some of a summary's results along one axis. Only where a window has one position may the step be
// above 1.
struct Selection {
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 1;
};

// Takes a tile: which of the selected results it has along each axis, and their values in row-major
// order. It is called on several threads at once.
using TileSink =
    absl::FunctionRef<void(const PerAxis<ElementRange>& tile, std::span<const std::byte> results)>;

// Computes the selected results, of which there is at least one, on the threads of `workers`.
absl::Status WalkSummary(const SummaryInput& input, const Workers& workers,
                         const PerAxis<Selection>& selected, TileSink sink);

}  // namespace tensorslice::cpu
