#include "tensorslice/internal/boxes.h"

#include <cassert>

#include "tensorslice/internal/status_macros.h"

namespace tensorslice {

absl::Status CopyBoxes(const StridedCopy& copy, ElementRange range, std::span<std::byte> out,
                       BoxCopier copy_box) {
  if (range.size() == 0) return absl::OkStatus();
  const int64_t width = std::ssize(out) / range.size();
  absl::Status status;
  copy.ForEachBox(range, [&](const StridedCopy& box) {
    const int64_t bytes = box.ElementCount() * width;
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
  const int64_t middle_byte = std::ssize(out) / elements * middle;
  TS_RETURN_IF_ERROR(CopyBoxes(copy, {0, middle}, out.first(middle_byte), copy_box));
  return CopyBoxes(copy, {middle, elements}, out.subspan(middle_byte), copy_box);
}

}  // namespace tensorslice
