// Runs a copy whose source has to be fetched first, a bounded piece at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tensorslice/backend.h"
#include "tensorslice/footprint.h"

namespace tensorslice {

// Returns the spans to fetch for `box`. Those within a page of each other are fetched as one.
Footprint SpansOf(const StridedCopy& box);

// These return the work of fetching them, in bytes. Each span counts a page more than its size.
int64_t FetchCost(const Footprint& spans);
int64_t FetchCost(const StridedCopy& copy, ElementRange range);

// Fetches `spans`, and writes all of `piece` to `out`.
using PieceCopier = absl::FunctionRef<absl::Status(const StridedCopy& piece, const Footprint& spans,
                                                   std::span<std::byte> out)>;

// Writes `range` of `copy` to `out`, in pieces whose cost is at most `max_cost`. A transposition is
// gathered in the source's order, so that no span is fetched twice, and then turned in memory.
absl::Status CopyInPieces(const StridedCopy& copy, ElementRange range, const Backend& backend,
                          int64_t max_cost, PieceCopier copy_piece, std::span<std::byte> out);

}  // namespace tensorslice
