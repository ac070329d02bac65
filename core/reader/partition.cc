#include "reader/partition.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "tensorslice/internal/status_macros.h"

namespace tensorslice {
namespace {

// A bit for each axis of an array.
using AxisSet = uint32_t;

bool Has(AxisSet axes, size_t axis) { return (axes >> axis & 1U) != 0; }

int64_t Dot(const Coordinates& a, const PerAxis<int64_t>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), int64_t{0});
}

int64_t FloorDivide(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

int64_t FirstElementOf(const StridedCopy& copy) {
  int64_t element = copy.byte_offset;
  for (const CopyAxis& loop : copy.axes) element += loop.ByteOffset(0);
  return element;
}

// Visits `count` positions of one loop from `first` on, as rows of `row_length`.
absl::Status VisitAsRows(Transfer transfer, std::span<std::byte> out, size_t loop, int64_t first,
                         int64_t count, int64_t row_length, Plan::TransferVisitor visit) {
  if (count == 0) return absl::OkStatus();
  auto& loops = transfer.copy.axes;
  const int64_t out_stride = transfer.out_strides[loop];
  transfer.copy.byte_offset += loops[loop].Narrow(first, std::min(count, row_length));
  if (count > row_length) {
    loops.insert(loops.begin() + loop, {count / row_length, row_length * loops[loop].byte_stride});
    transfer.out_strides.insert(transfer.out_strides.begin() + loop, row_length * out_stride);
  }
  return visit(transfer, out.subspan(first * out_stride, transfer.OutBytes()));
}

// Visits transfers that together do `transfer`, with each loop that runs evenly through several
// rows of the array split into a loop over rows and one within them. A box is then one piece a
// cell.
absl::Status ForEachUnfolded(const Grid& grid, const Transfer& transfer, std::span<std::byte> out,
                             Plan::TransferVisitor visit) {
  const auto unfold_further = [&](const Transfer& part, std::span<std::byte> part_out) {
    return ForEachUnfolded(grid, part, part_out, visit);
  };
  for (size_t loop = 0; loop < transfer.copy.axes.size(); ++loop) {
    const auto [count, step, list] = transfer.copy.axes[loop];
    const int64_t size = std::abs(step);
    const auto row = std::find_if(grid.pitches().rbegin(), grid.pitches().rend(),
                                  [size](int64_t pitch) { return pitch > size; });
    if (list != nullptr || size == 0 || row == grid.pitches().rend() || *row % size != 0 ||
        count <= *row / size)
      continue;
    const int64_t period = *row / size;
    const int64_t phase = FirstElementOf(transfer.copy) % *row / size;
    const int64_t head = (step > 0 ? period - phase : phase + 1) % period;
    const int64_t tail = (count - head) % period;
    TS_RETURN_IF_ERROR(VisitAsRows(transfer, out, loop, 0, head, period, unfold_further));
    TS_RETURN_IF_ERROR(
        VisitAsRows(transfer, out, loop, head, count - head - tail, period, unfold_further));
    return VisitAsRows(transfer, out, loop, count - tail, tail, period, unfold_further);
  }
  return visit(transfer, out);
}

}  // namespace

class Partition::Cutter {
 public:
  Cutter(Partition& partition, const Grid& grid, const StridedCopy& copy, ReserveBytes reserve)
      : partition_(partition),
        grid_(grid),
        loops_(copy.axes),
        reserve_(reserve),
        first_element_(FirstElementOf(copy)),
        origin_(grid.CoordinatesOf(first_element_)) {}

  absl::Status Cut() {
    TS_RETURN_IF_ERROR(
        reserve_(2 * sizeof(Partition) + loops_.size() * (sizeof(Group) + sizeof(CopyAxis))));
    for (size_t loop = 0; loop < loops_.size(); ++loop) TS_RETURN_IF_ERROR(Survey(loop));
    TieAxesThatCarry();
    PerAxis<size_t> left(loops_.size());
    std::iota(left.begin(), left.end(), 0);
    // Long steps come first, so that the loops within a run stay near each other. A table of
    // windows then comes before their loops, and a table of columns after the rows.
    std::ranges::sort(left, {}, [&](size_t loop) { return std::pair(-LongestStep(loop), loop); });
    AxisSet moved_axes = 0;
    while (!left.empty()) {
      group_axes_ = ConnectedAxes(moves_[left.front()].axes);
      moved_axes |= group_axes_;
      PerAxis<size_t> others;
      Group& group = partition_.groups_.emplace_back();
      for (const size_t loop : left)
        (group.loops.empty() || (moves_[loop].axes & group_axes_) != 0 ? group.loops : others)
            .push_back(loop);
      TS_RETURN_IF_ERROR(CutGroup(group));
      left = std::move(others);
    }
    partition_.slab_starts_.push_back(partition_.runs_.size());
    const Run fixed = RunAt(~moved_axes, origin_);
    partition_.fixed_cell_part_ = fixed.cell_part;
    partition_.local_.copy.byte_offset = grid_.cell_offset() + fixed.byte_offset;
    return absl::OkStatus();
  }

 private:
  // How a loop changes the coordinates from its first position on, if no row's end is in the way.
  struct Move {
    AxisSet axes = 0;
    Coordinates step;  // A table has none.
    Coordinates lowest;
    Coordinates highest;
  };

  int64_t OffsetAt(size_t loop, int64_t position) const {
    return loops_[loop].ByteOffset(position) - loops_[loop].ByteOffset(0);
  }

  // A table may step across all of its span.
  int64_t LongestStep(size_t loop) const {
    if (loops_[loop].list == nullptr) return std::abs(loops_[loop].byte_stride);
    return Dot(moves_[loop].highest, grid_.pitches()) - Dot(moves_[loop].lowest, grid_.pitches());
  }

  // Returns how the coordinates change from the first element if only this loop moves.
  Coordinates ShiftAt(size_t loop, int64_t position) const {
    Coordinates shift = grid_.CoordinatesOf(first_element_ + OffsetAt(loop, position));
    for (size_t i = 0; i < shift.size(); ++i) shift[i] -= origin_[i];
    return shift;
  }

  // A straight line, such as a diagonal, has one step all along. Any other loop runs on into other
  // rows, and has the step that holds between two such places.
  Coordinates StepOf(size_t loop) const {
    const auto [count, stride, list] = loops_[loop];
    const int64_t steps = std::max<int64_t>(count - 1, 1);
    Coordinates step = ShiftAt(loop, count - 1);
    const bool is_line =
        std::ranges::all_of(step, [&](int64_t shift) { return shift % steps == 0; });
    if (!is_line) step = grid_.CoordinatesOf(std::abs(stride));
    for (int64_t& each : step) each = is_line ? each / steps : stride < 0 ? -each : each;
    return step;
  }

  // Finds the loop's move, and gives the loop a cell's strides.
  absl::Status Survey(size_t loop) {
    const int64_t count = loops_[loop].count;
    CopyAxis& local = partition_.local_.copy.axes[loop];
    Move& move = moves_.emplace_back(
        Move{.lowest = Coordinates(grid_.rank()), .highest = Coordinates(grid_.rank())});
    const auto include = [&](const Coordinates& shift, int64_t times) {
      for (size_t i = 0; i < shift.size(); ++i) {
        move.lowest[i] = std::min(move.lowest[i], shift[i] * times);
        move.highest[i] = std::max(move.highest[i], shift[i] * times);
        move.axes |= shift[i] != 0 ? 1U << i : 0;
      }
    };
    if (loops_[loop].list == nullptr) {
      move.step = StepOf(loop);
      include(move.step, count - 1);
      local.byte_stride = Dot(move.step, grid_.cell_strides());
      return absl::OkStatus();
    }
    TS_RETURN_IF_ERROR(reserve_(count * sizeof(int64_t)));
    IndexList& list = partition_.lists_.emplace_back(count);
    int64_t unit = 0;
    for (int64_t i = 0; i < count; ++i) {
      const Coordinates shift = ShiftAt(loop, i);
      include(shift, 1);
      list[i] = Dot(shift, grid_.cell_strides());
      if (unit == 0 || list[i] % unit != 0) unit = std::gcd(unit, list[i]);
    }
    const int64_t least = std::ranges::min(list);
    for (int64_t& entry : list) entry = unit == 0 ? 0 : (entry - least) / unit;
    local = {count, unit, list.data()};
    return absl::OkStatus();
  }

  // Where the moves together pass the end of an axis, they carry into the one before it. A loop
  // that moves along either then counts as moving along both.
  void TieAxesThatCarry() {
    int64_t least_carry = 0;
    int64_t most_carry = 0;
    AxisSet tied = 0;
    for (size_t axis = grid_.rank(); axis-- > 0;) {
      int64_t least = origin_[axis] + least_carry;
      int64_t most = origin_[axis] + most_carry;
      for (const Move& move : moves_) {
        least += move.lowest[axis];
        most += move.highest[axis];
      }
      least_carry = FloorDivide(least, grid_.shape()[axis]);
      most_carry = FloorDivide(most, grid_.shape()[axis]);
      tied |= 1U << axis;
      if (axis > 0 && (least_carry != 0 || most_carry != 0)) continue;
      for (Move& move : moves_) move.axes |= (move.axes & tied) != 0 ? tied : 0;
      tied = 0;
    }
  }

  AxisSet ConnectedAxes(AxisSet axes) const {
    for (AxisSet before = 0; before != axes;) {
      before = axes;
      for (const Move& move : moves_) axes |= (move.axes & axes) != 0 ? move.axes : 0;
    }
    return axes;
  }

  Run RunAt(AxisSet axes, const Coordinates& at) const {
    Run run{.first_range = partition_.ranges_.size()};
    for (size_t i = 0; i < at.size(); ++i) {
      if (!Has(axes, i)) continue;
      run.cell_part += grid_.CellPart(i, at[i]);
      run.byte_offset += (at[i] - grid_.CellAround(i, at[i]).begin) * grid_.cell_strides()[i];
    }
    return run;
  }

  absl::Status CutGroup(Group& group) {
    std::vector<Run>& runs = partition_.runs_;
    std::vector<size_t>& slab_starts = partition_.slab_starts_;
    const size_t first_run = runs.size();
    TS_RETURN_IF_ERROR(CutLoops(group.loops, first_element_));
    std::ranges::sort(std::span(runs).subspan(first_run), {},
                      [](const Run& run) { return std::pair(run.cell_part, run.first_range); });
    group.first_slab = slab_starts.size();
    for (size_t i = first_run; i < runs.size(); ++i) {
      if (i > first_run && runs[i].cell_part == runs[i - 1].cell_part) continue;
      TS_RETURN_IF_ERROR(Push(slab_starts, i));
    }
    group.slab_count = static_cast<int64_t>(slab_starts.size() - group.first_slab);
    partition_.cell_count_ *= group.slab_count;
    return absl::OkStatus();
  }

  // Reserves the vector's memory as it doubles. What it leaves behind is freed at once.
  template <typename T>
  absl::Status Push(std::vector<T>& items, const T& item) {
    if (items.size() == items.capacity())
      TS_RETURN_IF_ERROR(reserve_(std::max<size_t>(items.size(), 1) * sizeof(T) * 3 / 2));
    items.push_back(item);
    return absl::OkStatus();
  }

  // The group's earlier loops have their ranges in chosen_, whose first element is `base`.
  absl::Status CutLoops(std::span<const size_t> loops, int64_t base) {
    for (int64_t first = 0, count = 0; first < loops_[loops.front()].count; first += count) {
      const int64_t element = base + OffsetAt(loops.front(), first);
      const Coordinates at = grid_.CoordinatesOf(element);
      count = RunLength(loops, first, at);
      chosen_.push_back({first, first + count});
      TS_RETURN_IF_ERROR(loops.size() > 1 ? CutLoops(loops.subspan(1), element) : AddRun(at));
      chosen_.pop_back();
    }
    return absl::OkStatus();
  }

  absl::Status AddRun(const Coordinates& at) {
    TS_RETURN_IF_ERROR(Push(partition_.runs_, RunAt(group_axes_, at)));
    for (const ElementRange& range : chosen_) TS_RETURN_IF_ERROR(Push(partition_.ranges_, range));
    return absl::OkStatus();
  }

  // Returns how many positions of the first loop, from the one that is `at` there, stay in one cell
  // along its axes, wherever the later loops go. A position that does not stay is a run by itself.
  int64_t RunLength(std::span<const size_t> loops, int64_t first, const Coordinates& at) const {
    const size_t loop = loops.front();
    const Move& move = moves_[loop];
    int64_t count = loops_[loop].count - first;
    Coordinates room_below(at.size());
    Coordinates room_above(at.size());
    for (size_t i = 0; i < at.size(); ++i) {
      if (!Has(move.axes, i)) continue;
      const ElementRange cell = grid_.CellAround(i, at[i]);
      room_below[i] = at[i] - cell.begin;
      room_above[i] = cell.end - at[i] - 1;
      for (const size_t later : loops.subspan(1)) {
        room_below[i] += moves_[later].lowest[i];
        room_above[i] -= moves_[later].highest[i];
      }
      if (room_below[i] < 0 || room_above[i] < 0) return 1;
      if (move.step.empty() || move.step[i] == 0) continue;
      count =
          std::min(count, (move.step[i] > 0 ? room_above[i] : -room_below[i]) / move.step[i] + 1);
    }
    if (!move.step.empty()) return count;
    const Coordinates start = ShiftAt(loop, first);
    for (int64_t length = 1; length < count; ++length) {
      const Coordinates shift = ShiftAt(loop, first + length);
      for (size_t i = 0; i < at.size(); ++i) {
        if (shift[i] - start[i] > room_above[i] || start[i] - shift[i] > room_below[i])
          return length;
      }
    }
    return count;
  }

  Partition& partition_;
  const Grid& grid_;
  const PerAxis<CopyAxis>& loops_;  // Offsets and strides count elements of the grid.
  ReserveBytes reserve_;
  const int64_t first_element_;
  const Coordinates origin_;  // Of the first element.
  PerAxis<Move> moves_;
  AxisSet group_axes_ = 0;
  PerAxis<ElementRange> chosen_;
};

absl::Status Partition::Append(const Grid& grid, const Transfer& transfer, std::span<std::byte> out,
                               ReserveBytes reserve, std::deque<Partition>& partitions) {
  return ForEachUnfolded(
      grid, transfer, out, [&](const Transfer& part, std::span<std::byte> part_out) {
        return Cutter(partitions.emplace_back(Partition(part, part_out)), grid, part.copy, reserve)
            .Cut();
      });
}

PerAxis<std::span<const Partition::Run>> Partition::SlabsOf(int64_t position) const {
  PerAxis<std::span<const Run>> slabs;
  for (const Group& group : groups_) {
    const size_t slab = group.first_slab + position % group.slab_count;
    slabs.push_back(
        std::span(runs_).subspan(slab_starts_[slab], slab_starts_[slab + 1] - slab_starts_[slab]));
    position /= group.slab_count;
  }
  return slabs;
}

int64_t Partition::CellAt(int64_t position) const {
  int64_t cell = fixed_cell_part_;
  for (const std::span<const Run> slab : SlabsOf(position)) cell += slab.front().cell_part;
  return cell;
}

absl::Status Partition::ForEachPiece(int64_t position, Plan::TransferVisitor visit) const {
  const PerAxis<std::span<const Run>> slabs = SlabsOf(position);
  PerAxis<size_t> picks(slabs.size());
  PerAxis<ElementRange> ranges(local_.copy.axes.size());
  size_t carry = 0;
  do {
    Transfer piece{
        .copy = {local_.copy.element_bytes, local_.copy.swap_bytes, local_.copy.byte_offset},
        .types = local_.types,
        .decodings = local_.decodings};
    for (size_t group = 0; group < slabs.size(); ++group) {
      const Run& run = slabs[group][picks[group]];
      piece.copy.byte_offset += run.byte_offset;
      for (size_t range = run.first_range; const size_t loop : groups_[group].loops)
        ranges[loop] = ranges_[range++];
    }
    int64_t out_offset = 0;
    for (size_t loop = 0; loop < ranges.size(); ++loop) {
      // The runs' offsets already lead to the piece's first element.
      CopyAxis axis = local_.copy.axes[loop];
      axis.count = ranges[loop].size();
      if (axis.list != nullptr) axis.list += ranges[loop].begin;
      piece.copy.byte_offset -= axis.ByteOffset(0);
      piece.AppendAxis(axis, local_.out_strides[loop]);
      out_offset += ranges[loop].begin * local_.out_strides[loop];
    }
    TS_RETURN_IF_ERROR(visit(piece, out_.subspan(out_offset, piece.OutBytes())));
    for (carry = 0; carry < slabs.size() && ++picks[carry] == slabs[carry].size(); ++carry)
      picks[carry] = 0;
  } while (carry < slabs.size());
  return absl::OkStatus();
}

}  // namespace tensorslice
