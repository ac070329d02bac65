#pragma once

#include <cstdint>
#include <optional>

#include "cases.h"

namespace tensorslice::bench {

// Median seconds, from the call until the result is complete.
struct Timings {
  int64_t row_bytes = 0;  // Of the case's contiguous runs.

  double cpu = 0;              // CpuBackend.
  double device = 0;           // A DevicePlan.
  double copy = 0;             // clEnqueueCopyBuffer of as many bytes as the result has.
  std::optional<double> rect;  // clEnqueueCopyBufferRect, if one call can express the case.
  double from_host = 0;        // The OpenCL back end, from host memory to host memory.
  double copy_from_host = 0;   // `copy`, with a write to the device before and a read after.
};

// The contenders take turns for about `seconds`, and for at least five rounds. Throws if any of
// them gives a wrong result.
Timings Measure(const Case& slice, double seconds);

}  // namespace tensorslice::bench
