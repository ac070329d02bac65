// Cuts a copy and its output into matching parts. The first error ends the walk.
#pragma once

#include <cstddef>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tensorslice/strided_copy.h"

namespace tensorslice {

using BoxCopier = absl::FunctionRef<absl::Status(const StridedCopy&, std::span<std::byte>)>;

// Calls `copy_box` with each box of `range`, in order, and the part of `out` that the box fills.
absl::Status CopyBoxes(const StridedCopy& copy, ElementRange range, std::span<std::byte> out,
                       BoxCopier copy_box);

// Calls `copy_box` for each half of the outermost axis of `copy`, which must have an axis.
absl::Status CopyHalves(const StridedCopy& copy, std::span<std::byte> out, BoxCopier copy_box);

}  // namespace tensorslice
