// Cuts a copy and its output into matching parts. The first error ends the walk. An output has
// room for exactly its elements, which a cast may have made of any width.
#pragma once

#include <cstddef>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tensorslice/transfer.h"

namespace tensorslice {

using BoxCopier = absl::FunctionRef<absl::Status(const StridedCopy&, std::span<std::byte>)>;

// Calls `copy_box` with each box of `range`, in order, and the part of `out` that the box fills.
absl::Status CopyBoxes(const StridedCopy& copy, ElementRange range, std::span<std::byte> out,
                       BoxCopier copy_box);

// Calls `copy_box` for each half of the outermost axis of `copy`, which must have an axis.
absl::Status CopyHalves(const StridedCopy& copy, std::span<std::byte> out, BoxCopier copy_box);

inline constexpr int64_t kMaxTransferScratchBytes = int64_t{1} << 20U;

// Performs `transfer` with `cast_box`, which copies and casts one box into a dense output. An
// output with gaps is written through scratch memory. The transfer must not be constant.
absl::Status TransferByCasts(const Transfer& transfer, std::span<std::byte> out,
                             BoxCopier cast_box);

}  // namespace tensorslice
