#include "tensorslice/internal/copy_backend.h"

#include <algorithm>
#include <cstring>

namespace tensorslice {
namespace {

// Runs the loops from `axis` inwards. `from` is an offset into `source`.
void CopyLoops(const Transfer& transfer, size_t axis, const std::byte* source, int64_t from,
               std::byte* to) {
  const StridedCopy& copy = transfer.copy;
  const size_t width = copy.element_bytes;
  if (axis == copy.axes.size()) {
    std::memcpy(to, transfer.Convert({source + from, width}).data(), transfer.OutElementBytes());
    return;
  }
  const CopyAxis& loop = copy.axes[axis];
  const int64_t out_stride = transfer.out_strides[axis];
  if (axis + 1 < copy.axes.size() || loop.list != nullptr || !transfer.types.empty() ||
      loop.byte_stride != copy.element_bytes || out_stride != copy.element_bytes) {
    for (int64_t i = 0; i < loop.count; ++i)
      CopyLoops(transfer, axis + 1, source, from + loop.ByteOffset(i), to + i * out_stride);
    return;
  }
  const size_t bytes = loop.count * width;  // The innermost loop has no gaps, and so is one copy.
  std::memcpy(to, source + from, bytes);
  for (size_t at = 0; copy.swap_bytes > 1 && at < bytes; at += copy.swap_bytes)
    std::reverse(to + at, to + at + copy.swap_bytes);
}

}  // namespace

absl::Status CopyBackend::Apply(const Transfer& transfer, std::span<const std::byte> source,
                                std::span<std::byte> out) const {
  CopyLoops(transfer, 0, transfer.constant != nullptr ? transfer.constant : source.data(),
            transfer.copy.byte_offset, out.data());
  return absl::OkStatus();
}

absl::Status CopyBackend::Fill(const Progression& /*progression*/, ElementRange /*range*/,
                               std::span<std::byte> /*out*/) const {
  return absl::UnimplementedError("plain loops generate no ranges");
}

}  // namespace tensorslice
