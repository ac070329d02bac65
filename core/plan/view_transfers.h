#pragma once

#include "tensorslice/plan.h"

namespace tensorslice {

// Does Plan::ForEachTransfer for a view whose addresses count bytes.
absl::Status ForEachTransferOf(const View& view, int swap_bytes, ElementRange range,
                               std::span<std::byte> out, Plan::TransferVisitor visit);

}  // namespace tensorslice
