#include "tensorslice/internal/copy_backend.h"

#include <algorithm>
#include <cstring>

namespace tensorslice {
namespace {

// Runs the loops from `axis` inwards. `from` is an offset into `source`.
void CopyLoops(const Transfer& transfer, size_t axis, std::span<const std::byte> source,
               int64_t from, std::byte* to) {
  const StridedCopy& copy = transfer.copy;
  int64_t bytes = copy.element_bytes;
  if (axis < copy.axes.size()) {
    const CopyAxis& loop = copy.axes[axis];
    const int64_t out_stride = transfer.out_strides[axis];
    if (axis + 1 < copy.axes.size() || loop.list != nullptr || loop.byte_stride != bytes ||
        out_stride != bytes) {
      for (int64_t i = 0; i < loop.count; ++i)
        CopyLoops(transfer, axis + 1, source, from + loop.ByteOffset(i), to + i * out_stride);
      return;
    }
    bytes *= loop.count;  // The innermost loop has no gaps, and so is one copy.
  }
  std::memcpy(to, &source[from], bytes);
  for (int64_t at = 0; copy.swap_bytes > 1 && at < bytes; at += copy.swap_bytes)
    std::reverse(to + at, to + at + copy.swap_bytes);
}

}  // namespace

absl::Status CopyBackend::Apply(const Transfer& transfer, std::span<const std::byte> source,
                                std::span<std::byte> out) const {
  if (transfer.constant != nullptr || !transfer.types.empty())
    return absl::UnimplementedError("plain loops neither cast nor pad");
  CopyLoops(transfer, 0, source, transfer.copy.byte_offset, out.data());
  return absl::OkStatus();
}

absl::Status CopyBackend::Fill(const Progression& /*progression*/, ElementRange /*range*/,
                               std::span<std::byte> /*out*/) const {
  return absl::UnimplementedError("plain loops generate no ranges");
}

}  // namespace tensorslice
