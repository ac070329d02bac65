// The one reader of flat, chunked, zipped, local and remote arrays. The reader takes all that a
// read wants of all its sources at once:
//
// 1. A transfer from a mapped array that is in memory runs there and then. This is the fast path.
// 2. Every other transfer is cut by its source's grid (partition.h), and the pieces are sorted by
//    cell (schedule.h).
// 3. One window keeps the next cells on their way (fetch_window.h).
// 4. Each worker takes the next cell, loads it (cell_loader.h), and does its pieces while the cell
//    is in that core's cache. So a chunk is decoded once.
// 5. The pieces of a join become transfers from its members (member_batches.h), which start at 1.
//
// A summary reads its input by these steps, a block at a time (summary_reader.h).
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/status.h"
#include "budget/admission.h"
#include "reader/source.h"
#include "tensorslice/internal/workers.h"

namespace tensorslice {

// Elements `range` of a plan's result, which are to fill `out`.
struct ReadPart {
  const Source* source;
  const Plan* plan;
  ElementRange range;
  std::span<std::byte> out;
};

struct ReadContext {
  const Backend& backend;
  Ticket& ticket;          // Holds what Source::CostOf demands, and lends more if it can.
  const Workers& workers;  // The threads that decode.
  const Workers& waiters;  // The threads that wait for several files at once.

  double share = 1;  // The parts' plans are this share of what their call reads.

  // If set, a summary tells it on the calling thread of each further amount of elements done.
  std::function<void(int64_t)> on_progress = nullptr;
};

// What became of a read.
struct ReadOutcome {
  absl::Status status;
  const Source* culprit = nullptr;  // The source that the read was at when it failed, if known.
};

// Writes the parts, within the thread's StopScope. What it wrote may be sent only once each source
// has passed Confirm.
ReadOutcome Read(std::span<const ReadPart> parts, const ReadContext& context);

}  // namespace tensorslice
