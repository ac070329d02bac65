// A range of a view is a few boxes, as a range of a copy is. Each box is then one transfer for each
// combination of its loops' segments.
#include "view_transfers.h"

#include <algorithm>

#include "tensorslice/internal/status_macros.h"

namespace tensorslice {
namespace {

class TransferCutter {
 public:
  TransferCutter(const View& view, int swap_bytes, int64_t first_element, std::span<std::byte> out,
                 Plan::TransferVisitor visit)
      : view_(view),
        swap_bytes_(swap_bytes),
        width_(ByteWidth(view.result.type())),
        first_element_(first_element),
        out_(out),
        visit_(visit),
        pitches_(view.loops.size() + 1, 1),
        chosen_(view.loops.size()) {
    for (size_t i = view.loops.size(); i-- > 0;)
      pitches_[i] = pitches_[i + 1] * view.loops[i].count();
  }

  // Visits `range` of the elements of the loops from `level` on. The outer ones have been chosen.
  absl::Status Cut(size_t level, ElementRange range) {
    if (level == view_.loops.size()) return VisitChosen();
    const int64_t row = pitches_[level + 1];
    int64_t first_row = range.begin / row;
    const int64_t end_row = range.end / row;
    const int64_t head = range.begin % row;
    const int64_t tail = range.end % row;
    if (first_row == end_row) return CutRows(level, {first_row, first_row + 1}, {head, tail});
    if (head != 0) {
      TS_RETURN_IF_ERROR(CutRows(level, {first_row, first_row + 1}, {head, row}));
      ++first_row;
    }
    TS_RETURN_IF_ERROR(CutRows(level, {first_row, end_row}, {0, row}));
    return tail == 0 ? absl::OkStatus() : CutRows(level, {end_row, end_row + 1}, {0, tail});
  }

 private:
  absl::Status CutRows(size_t level, ElementRange rows, ElementRange within_each) {
    for (int64_t at = rows.begin; at < rows.end; at += chosen_[level].count) {
      const Segment& segment = view_.loops[level].SegmentAt(at);
      Segment& part = chosen_[level] = segment;
      part.first = at;
      part.count = std::min(rows.end, segment.first + segment.count) - at;
      if (part.list != nullptr) {
        part.list += at - segment.first;
      } else {
        part.offset = segment.OffsetAt(at - segment.first);
      }
      TS_RETURN_IF_ERROR(Cut(level + 1, within_each));
    }
    return absl::OkStatus();
  }

  absl::Status VisitChosen() const {
    int fill = view_.fill;
    for (const Segment& segment : chosen_) fill = std::max(fill, segment.fill);
    Transfer transfer;
    if (fill != 0) {
      transfer.copy.element_bytes = width_;
      transfer.constant = view_.fills[fill - 1].data();
    } else {
      transfer.copy.element_bytes = ByteWidth(view_.types.front());
      transfer.copy.swap_bytes = swap_bytes_;
      transfer.copy.byte_offset = view_.origin;
      transfer.types = view_.casts();
      transfer.decodings = view_.decodings();
    }
    int64_t element = -first_element_;
    for (size_t i = 0; i < chosen_.size(); ++i) {
      const Segment& part = chosen_[i];
      element += part.first * pitches_[i + 1];
      transfer.copy.byte_offset += fill != 0 ? 0 : part.offset;
      transfer.AppendAxis(
          fill != 0 ? CopyAxis{part.count} : CopyAxis{part.count, part.step, part.list},
          pitches_[i + 1] * width_);
    }
    return visit_(transfer, out_.subspan(element * width_, transfer.OutBytes()));
  }

  const View& view_;
  const int swap_bytes_;
  const int width_;
  const int64_t first_element_;
  const std::span<std::byte> out_;
  Plan::TransferVisitor visit_;
  PerAxis<int64_t> pitches_;  // How many elements the loops from each level on have.
  PerAxis<Segment> chosen_;
};

}  // namespace

absl::Status ForEachTransferOf(const View& view, int swap_bytes, ElementRange range,
                               std::span<std::byte> out, Plan::TransferVisitor visit) {
  return range.size() == 0
             ? absl::OkStatus()
             : TransferCutter(view, swap_bytes, range.begin, out, visit).Cut(0, range);
}

}  // namespace tensorslice
