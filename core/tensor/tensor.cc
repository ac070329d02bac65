#include "tensorslice/tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <cstring>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice {
namespace {

constexpr size_t kCacheLineBytes = 64;
constexpr size_t kHugePageBytes = size_t{2} << 20U;

// Does ReadDense's work for a column-major tensor. Neighbours along the outermost axis are adjacent
// in the source, so each step takes all of those that `out` needs while their cache line and page
// are at hand.
template <int kWidth>
void ReadColumnMajor(const TensorView& view, int64_t byte_offset, std::span<std::byte> out) {
  assert(view.spec().rank() >= 2 && !out.empty());
  const Shape& shape = view.spec().shape();
  const PerAxis<int64_t> strides = view.layout().ByteStrides();
  const int innermost = view.spec().rank() - 1;

  PerAxis<int64_t> position(shape.size());
  int64_t from = 0;
  int64_t element = byte_offset / kWidth;
  for (int axis = innermost; axis >= 0; --axis) {
    position[axis] = element % shape[axis];
    element /= shape[axis];
    from += position[axis] * strides[axis];
  }
  const size_t outer_stride = view.bytes().size() / shape.front();
  for (size_t first = 0; first < std::min(outer_stride, out.size()); first += kWidth) {
    const std::byte* neighbour = &view.bytes()[from];
    for (size_t to = first; to < out.size(); to += outer_stride, neighbour += kWidth) {
      std::memcpy(&out[to], neighbour, kWidth);
    }
    for (int axis = innermost; axis >= 0; --axis) {
      from += strides[axis];
      if (++position[axis] < shape[axis]) break;
      from -= shape[axis] * strides[axis];
      position[axis] = 0;
    }
  }
}

// Does the same for text, of which `out` may start and end within an element.
void ReadColumnMajorText(const TensorView& view, int64_t byte_offset, std::span<std::byte> out) {
  const Shape& shape = view.spec().shape();
  const PerAxis<int64_t> strides = view.layout().ByteStrides();
  const int64_t width = view.spec().element_bytes();
  while (!out.empty()) {
    int64_t from = byte_offset % width;
    const int64_t bytes = std::min(width - from, std::ssize(out));
    int64_t element = byte_offset / width;
    for (size_t axis = shape.size(); axis-- > 0; element /= shape[axis])
      from += element % shape[axis] * strides[axis];
    std::memcpy(out.data(), &view.bytes()[from], bytes);
    out = out.subspan(bytes);
    byte_offset += bytes;
  }
}

// This is indexed by the base-2 logarithm of the element's width.
constexpr std::array kColumnMajorReaders = {ReadColumnMajor<1>, ReadColumnMajor<2>,
                                            ReadColumnMajor<4>, ReadColumnMajor<8>,
                                            ReadColumnMajor<16>};

}  // namespace

absl::StatusOr<Buffer> Buffer::Allocate(int64_t bytes) {
  Buffer buffer;
  if (bytes == 0) return buffer;
  buffer.size_ = static_cast<size_t>(bytes);
  const bool huge = buffer.size_ >= 2 * kHugePageBytes;
  // glibc keeps small offcuts of an aligned block apart for reuse. The freed block is then too
  // short for the next of its size, and the heap grows. A coarse alignment leaves large offcuts.
  constexpr size_t kCoarseBytes = 32 << 10;
  const size_t alignment = buffer.size_ >= 8 * kCoarseBytes ? kCoarseBytes : kCacheLineBytes;
  void* data = nullptr;
  if (posix_memalign(&data, huge ? kHugePageBytes : alignment, buffer.size_) != 0) {
    return Error(ErrorReason::kOutOfResources, "cannot allocate %s", FormatBytes(bytes));
  }
  if (huge) madvise(data, buffer.size_, MADV_HUGEPAGE);  // A hint: failure changes nothing.
  buffer.data_.reset(static_cast<std::byte*>(data));
  return buffer;
}

absl::StatusOr<TensorView> TensorView::Make(Layout layout, std::span<const std::byte> bytes) {
  TS_RETURN_IF_ERROR(layout.spec.CheckByteCount(std::ssize(bytes)));
  return TensorView(std::move(layout), bytes);
}

absl::StatusOr<TensorView> TensorView::Make(DataType type, Shape shape,
                                            std::span<const std::byte> bytes) {
  TS_ASSIGN_OR_RETURN(TensorSpec spec, TensorSpec::Make(type, std::move(shape)));
  return Make(Layout{std::move(spec)}, bytes);
}

void TensorView::ReadDense(int64_t byte_offset, std::span<std::byte> out) const {
  if (out.empty()) return;
  if (layout_.axis_order == AxisOrder::kRowMajor || spec().rank() < 2) {
    std::memcpy(out.data(), &bytes_[byte_offset], out.size());
  } else if (IsText(spec().type())) {
    ReadColumnMajorText(*this, byte_offset, out);
  } else {
    const unsigned width = ByteWidth(spec().type());
    kColumnMajorReaders[std::countr_zero(width)](*this, byte_offset, out);
  }
  if (const int swap_bytes = layout_.SwapBytes(); swap_bytes > 1) {
    for (size_t at = 0; at < out.size(); at += swap_bytes) {
      std::ranges::reverse(out.subspan(at, swap_bytes));
    }
  }
}

absl::StatusOr<Tensor> Tensor::Allocate(TensorSpec spec) {
  TS_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(spec.byte_count()));
  return Tensor(std::move(spec), std::move(buffer));
}

}  // namespace tensorslice
