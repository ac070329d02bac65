// The arguments of kernels.cl, worked out from the parts of a plan.
#pragma once

#include <cstdint>
#include <vector>

#include "api.h"
#include "tensorslice/range.h"
#include "tensorslice/strided_copy.h"

namespace tensorslice::opencl {

inline constexpr int64_t kFillTileElements = 4096;

enum class KernelId : uint8_t { kGather, kFillIntegers, kFillFloats, kFillDoubles };

// A kernel's arguments are the output, the source if it is kGather, `tables`, and `numbers`.
struct Launch {
  KernelId kernel;
  int64_t tile_count;
  std::vector<uint64_t> numbers;
  std::vector<Owned<cl_mem>> tables;
};

// `copy` is not empty.
absl::StatusOr<Launch> LaunchFor(cl_context context, const StridedCopy& copy);

// `range` is not empty.
Launch LaunchFor(const Progression& progression, ElementRange range);

}  // namespace tensorslice::opencl
