#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "tensorslice/internal/summary_blocks.h"
#include "tensorslice/internal/workers.h"
#include "tensorslice/plan.h"

namespace tensorslice {

// Where a summary gets its elements and its threads: from a buffer, or from the reader.
// Thread-safe.
class SummaryInput {
 public:
  // Returns the plan of the steps before the summary.
  virtual const Plan& plan() const = 0;
  virtual const SummaryBlocks& blocks() const = 0;

  // Returns the threads that share the work, and how many of them may. Null leaves that to the back
  // end.
  virtual const Workers* workers() const { return nullptr; }
  virtual int most_workers() const { return INT32_MAX; }

  // Returns the source's bytes if a kernel can read `block` from them at once, or else none.
  virtual std::span<const std::byte> BytesAtHand(const StridedCopy& block) const = 0;

  // Writes all of `block`, a part of plan(). If it `is_alone`, no other worker has anything to do.
  virtual absl::Status Read(const Plan& block, std::span<std::byte> out, const Backend& backend,
                            bool is_alone) const = 0;

  // Told every few milliseconds how many more elements are done. An error ends the summary.
  virtual absl::Status OnProgress(int64_t elements) const = 0;

 protected:
  ~SummaryInput() = default;
};

}  // namespace tensorslice
