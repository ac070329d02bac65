// The arguments of kernels.cl, worked out from the parts of a plan.
#pragma once

#include <cstdint>
#include <vector>

#include "api.h"
#include "tensorslice/range.h"
#include "tensorslice/strided_copy.h"

namespace tensorslice::opencl {

inline constexpr int64_t kFillTileElements = 4096;

enum class KernelId : uint8_t {
  kGather,
  kMoveElements,
  kTranspose,
  kFillIntegers,
  kFillFloats,
  kFillDoubles
};

// One run of a kernel. Its arguments are, in order: the output, the source (unless it fills),
// `tables`, and `numbers`.
struct Launch {
  KernelId kernel;
  int64_t tile_count;
  std::vector<uint64_t> numbers;
  std::vector<Owned<cl_mem>> tables;
};

template <typename... Numbers>
std::vector<uint64_t> AsNumbers(Numbers... numbers) {
  return {static_cast<uint64_t>(numbers)...};
}

// Returns the launch that gathers `copy`, with its tables uploaded to `context`. `copy` must not
// be empty.
absl::StatusOr<Launch> LaunchFor(cl_context context, const StridedCopy& copy);

// Returns the launch that writes the elements `range` of `progression`. `range` must not be empty.
Launch LaunchFor(const Progression& progression, ElementRange range);

}  // namespace tensorslice::opencl
