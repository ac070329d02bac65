#include "tensorslice/internal/boxes.h"

#include <cassert>

#include "tensorslice/internal/status_macros.h"

namespace tensorslice {

absl::Status CopyBoxes(const StridedCopy& copy, ElementRange range, std::span<std::byte> out,
                       BoxCopier copy_box) {
  assert(std::ssize(out) >= range.size() * copy.element_bytes);
  absl::Status status;
  copy.ForEachBox(range, [&](const StridedCopy& box) {
    const int64_t bytes = box.ElementCount() * box.element_bytes;
    if (status.ok()) status = copy_box(box, out.first(bytes));
    out = out.subspan(bytes);
  });
  return status;
}

absl::Status CopyHalves(const StridedCopy& copy, std::span<std::byte> out, BoxCopier copy_box) {
  assert(!copy.axes.empty());
  const int64_t elements = copy.ElementCount();
  const int64_t rows = copy.axes.front().count;
  const int64_t middle = elements / rows * (rows / 2);
  TS_RETURN_IF_ERROR(CopyBoxes(copy, {0, middle}, out, copy_box));
  return CopyBoxes(copy, {middle, elements}, out.subspan(middle * copy.element_bytes), copy_box);
}

}  // namespace tensorslice
