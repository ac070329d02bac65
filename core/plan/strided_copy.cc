#include "tensorslice/strided_copy.h"

#include <cassert>
#include <span>

#include "absl/strings/str_format.h"
#include "tensorslice/internal/checked.h"

namespace tensorslice {
namespace {

class BoxCutter {
 public:
  BoxCutter(const StridedCopy& copy, absl::FunctionRef<void(const StridedCopy&)> visit)
      : copy_(copy), visit_(visit) {}

  // Visits the boxes of `range`, which must not be empty and must lie within the `elements` that
  // `axes` yield from `byte_offset`. Along the outermost axis a range has an incomplete head, whole
  // rows, and an incomplete tail. The rows are one box, and the head and tail are cut in turn.
  void Cut(std::span<const CopyAxis> axes, int64_t elements, int64_t byte_offset,
           ElementRange range) const {
    assert(!axes.empty());
    assert(range.begin >= 0 && range.begin < range.end && range.end <= elements);
    const CopyAxis& outer = axes.front();
    const int64_t row_elements = elements / outer.count;
    const auto cut_row = [&](int64_t row, ElementRange within) {
      Cut(axes.subspan(1), row_elements, byte_offset + outer.ByteOffset(row), within);
    };
    int64_t first_row = range.begin / row_elements;
    const int64_t end_row = range.end / row_elements;
    const int64_t head = range.begin % row_elements;
    const int64_t tail = range.end % row_elements;
    if (first_row == end_row) {
      cut_row(first_row, {head, tail});
      return;
    }
    if (head != 0) cut_row(first_row++, {head, row_elements});
    if (first_row < end_row) VisitRows(axes, byte_offset, first_row, end_row - first_row);
    if (tail != 0) cut_row(end_row, {0, tail});
  }

 private:
  void VisitRows(std::span<const CopyAxis> axes, int64_t byte_offset, int64_t first,
                 int64_t count) const {
    CopyAxis rows = axes.front();
    byte_offset += rows.Narrow(first, count);
    StridedCopy box{copy_.element_bytes, copy_.swap_bytes, byte_offset};
    box.AppendAxis(rows);
    for (const CopyAxis& axis : axes.subspan(1)) box.AppendAxis(axis);
    visit_(box);
  }

  const StridedCopy& copy_;
  absl::FunctionRef<void(const StridedCopy&)> visit_;
};

}  // namespace

void StridedCopy::AppendAxis(const CopyAxis& axis) {
  if (axis.count == 1) {
    byte_offset += axis.ByteOffset(0);
  } else if (!axes.empty() && axes.back().list == nullptr && axis.list == nullptr &&
             axes.back().byte_stride == CheckedMultiply(axis.count, axis.byte_stride)) {
    axes.back() = {axes.back().count * axis.count, axis.byte_stride};
  } else {
    axes.emplace_back(axis.count, axis.byte_stride, axis.list);
  }
}

int64_t StridedCopy::ElementCount() const {
  int64_t count = 1;
  for (const CopyAxis& axis : axes) count *= axis.count;
  return count;
}

void StridedCopy::ForEachBox(ElementRange range,
                             absl::FunctionRef<void(const StridedCopy&)> visit) const {
  if (range.size() == 0) return;
  const int64_t elements = ElementCount();
  if (range.size() == elements) {
    visit(*this);
  } else {
    BoxCutter(*this, visit).Cut(axes, elements, byte_offset, range);
  }
}

std::string StridedCopy::ToString() const {
  std::string text = absl::StrFormat("%d-byte elements at %d", element_bytes, byte_offset);
  const char* separator = ": ";
  for (const CopyAxis& axis : axes) {
    absl::StrAppendFormat(&text, "%s%s%d x %d", separator, axis.list != nullptr ? "list of " : "",
                          axis.count, axis.byte_stride);
    separator = ", ";
  }
  if (swap_bytes > 1) absl::StrAppendFormat(&text, ", swapping %d bytes", swap_bytes);
  return text;
}

}  // namespace tensorslice
