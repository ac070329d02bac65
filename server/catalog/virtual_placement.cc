#include "virtual_placement.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <ranges>

#include "tensorslice/error.h"

namespace tensorslice::server {
namespace {

bool LiesWithin(const format::Selection& selection, const Shape& shape) {
  return std::ranges::equal(selection, shape, [](const format::BlockRange& range, int64_t length) {
    const auto& [start, stride, count, block, positions] = range;
    if (start < 0 || count < 1 || block < 1 || block > length - start) return false;
    return count == 1 || (stride >= block && count - 1 <= (length - start - block) / stride);
  });
}

int64_t SelectedCount(const format::Selection& selection) {
  int64_t count = 1;
  for (const format::BlockRange& range : selection) count *= range.count * range.block;
  return count;
}

}  // namespace

std::vector<Placement::Digit> Placement::DigitsOf(const format::BlockRange& range) {
  std::vector<Digit> digits = {{range.block, 1}, {range.count, range.stride}};
  if (range.stride == range.block) digits = {{range.block * range.count, 1}};
  std::erase_if(digits, [](const Digit& digit) { return digit.count == 1; });
  return digits;
}

absl::StatusOr<Placement> Placement::Make(const format::Selection& to, const Shape& shape,
                                          const format::Selection& from,
                                          const Shape& source_shape) {
  if (!LiesWithin(to, shape) || !LiesWithin(from, source_shape) ||
      SelectedCount(to) != SelectedCount(from)) {
    return Error(ErrorReason::kDamagedFile,
                 "it has the shape %s, which does not fit what is mapped from it",
                 FormatShape(source_shape));
  }
  Placement placement;
  std::deque<Digit> unpaired;
  int64_t pitch = 1;
  for (size_t axis = from.size(); axis-- > 0; pitch *= source_shape[axis]) {
    placement.source_start_ += from[axis].start * pitch;
    for (const Digit& digit : DigitsOf(from[axis])) {
      if (!unpaired.empty() && unpaired.back().count * unpaired.back().step == digit.step * pitch) {
        unpaired.back().count *= digit.count;
      } else {
        unpaired.push_back({digit.count, digit.step * pitch});
      }
    }
  }
  placement.axes_.resize(to.size());
  for (size_t axis = to.size(); axis-- > 0;) {
    Axis& placed = placement.axes_[axis];
    placed.start = to[axis].start;
    for (Digit digit : DigitsOf(to[axis])) {
      while (digit.count > 1) {
        Digit& source = unpaired.front();
        const int64_t shared = std::min(digit.count, source.count);
        if (std::gcd(digit.count, source.count) != shared) {
          return Error(
              ErrorReason::kUnsupportedType,
              "its blocks and the dataset's cut each other, which this server does not read");
        }
        (digit.step == 1 ? placed.run : placed.outer.emplace_back()) = {shared, digit.step,
                                                                        source.step};
        digit = {digit.count / shared, digit.step * shared};
        source = {source.count / shared, source.step * shared};
        if (source.count == 1) unpaired.pop_front();
      }
    }
  }
  return placement;
}

int64_t Placement::RunCount(size_t axis) const {
  int64_t count = 1;
  for (const Digit& digit : axes_[axis].outer) count *= digit.count;
  return count;
}

ElementRange Placement::RunAt(size_t axis, int64_t run) const {
  int64_t start = axes_[axis].start;
  for (const Digit& digit : axes_[axis].outer) {
    start += run % digit.count * digit.step;
    run /= digit.count;
  }
  return {start, start + axes_[axis].run.count};
}

Join::Box Placement::BoxAt(const Coordinates& corner, int64_t member) const {
  Join::Box box{member, source_start_};
  for (size_t i = 0; const Axis& axis : axes_) {
    int64_t rest = corner[i++] - axis.start;
    for (const Digit& digit : std::views::reverse(axis.outer)) {
      box.first += rest / digit.step * digit.source_step;
      rest %= digit.step;
    }
    box.first += rest * axis.run.source_step;
    box.steps.push_back(axis.run.source_step);
  }
  return box;
}

}  // namespace tensorslice::server
