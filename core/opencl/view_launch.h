// The arguments of views.cl.
#pragma once

#include <cstdint>
#include <span>

#include "launch.h"
#include "tensorslice/view.h"

namespace tensorslice::opencl {

inline constexpr int64_t kTileSide = 32;

// Returns the launch that performs `copy` and then casts through `types`, as a Transfer has them.
// Picks the kernel that suits. `copy` must not be empty.
absl::StatusOr<Launch> LaunchFor(cl_context context, const StridedCopy& copy,
                                 std::span<const DataType> types);

// Returns the launch that writes all of `view`, whose addresses count bytes. The view must not be
// empty.
absl::StatusOr<Launch> LaunchFor(cl_context context, const View& view, int swap_bytes);

}  // namespace tensorslice::opencl
