#include "chunk_cuts.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

int64_t Dot(const Coordinates& a, const PerAxis<int64_t>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), int64_t{0});
}

}  // namespace

class ChunkCuts::Cutter {
 public:
  Cutter(ChunkCuts& cuts, const StridedCopy& copy, ReserveBytes reserve)
      : cuts_(cuts),
        grid_(*cuts.grid_),
        shape_(grid_.chunking().shape),
        copy_(copy),
        reserve_(reserve),
        address_(copy.byte_offset) {
    for (const CopyAxis& loop : copy.axes) address_ += loop.ByteOffset(0);
    origin_ = grid_.CoordinatesOf(address_);
  }

  absl::Status Cut() {
    TS_RETURN_IF_ERROR(
        reserve_(2 * sizeof(ChunkCuts) + copy_.axes.size() * (sizeof(Group) + sizeof(CopyAxis))));
    cuts_.local_.copy.byte_offset = Dot(origin_, grid_.chunking().byte_strides);
    for (size_t loop = 0; loop < copy_.axes.size(); ++loop) TS_RETURN_IF_ERROR(Survey(loop));
    PerAxis<size_t> left(copy_.axes.size());
    std::iota(left.begin(), left.end(), 0);
    // A table comes before the loops within its windows, and a long step before a short one.
    std::ranges::sort(left, {}, [&](size_t loop) {
      return std::tuple(copy_.axes[loop].list == nullptr, -std::abs(copy_.axes[loop].byte_stride),
                        loop);
    });
    uint32_t moved_axes = 0;
    while (!left.empty()) {
      group_axes_ = ConnectedAxes(moves_[left.front()].axes);
      moved_axes |= group_axes_;
      PerAxis<size_t> others;
      Group& group = cuts_.groups_.emplace_back();
      for (const size_t loop : left)
        (group.loops.empty() || (moves_[loop].axes & group_axes_) != 0 ? group.loops : others)
            .push_back(loop);
      TS_RETURN_IF_ERROR(CutGroup(group));
      left = std::move(others);
    }
    cuts_.cell_starts_.push_back(cuts_.runs_.size());
    cuts_.fixed_number_part_ = NumberPart(~moved_axes, origin_);
    return absl::OkStatus();
  }

 private:
  // How a loop changes the coordinates, from where its first position is.
  struct Move {
    uint32_t axes = 0;  // It has a bit for each axis along which the loop moves.
    Coordinates step;   // A table has none.
    Coordinates lowest;
    Coordinates highest;
  };

  Coordinates ShiftAt(size_t loop, int64_t position) const {
    const CopyAxis& axis = copy_.axes[loop];
    if (axis.list != nullptr)
      return grid_.Difference(origin_, address_ + axis.ByteOffset(position) - axis.ByteOffset(0));
    Coordinates shift = moves_[loop].step;
    for (int64_t& each : shift) each *= position;
    return shift;
  }

  // Finds the loop's move, and gives it the strides of a chunk.
  absl::Status Survey(size_t loop) {
    const CopyAxis& axis = copy_.axes[loop];
    const PerAxis<int64_t>& strides = grid_.chunking().byte_strides;
    CopyAxis& local = cuts_.local_.copy.axes[loop];
    Move& move = moves_.emplace_back(
        Move{.lowest = Coordinates(grid_.rank()), .highest = Coordinates(grid_.rank())});
    const auto include = [&](const Coordinates& shift) {
      for (size_t i = 0; i < shift.size(); ++i) {
        move.lowest[i] = std::min(move.lowest[i], shift[i]);
        move.highest[i] = std::max(move.highest[i], shift[i]);
        move.axes |= shift[i] != 0 ? 1U << i : 0;
      }
    };
    if (axis.list == nullptr) {
      move.step = grid_.Difference(origin_, address_ + axis.byte_stride);
      include(ShiftAt(loop, axis.count - 1));
      local.byte_stride = Dot(move.step, strides);
      return absl::OkStatus();
    }
    TS_RETURN_IF_ERROR(reserve_(axis.count * sizeof(int64_t)));
    IndexList& list = cuts_.lists_.emplace_back(axis.count);
    for (int64_t i = 0; i < axis.count; ++i) {
      const Coordinates shift = ShiftAt(loop, i);
      include(shift);
      list[i] = Dot(shift, strides);
    }
    int64_t unit = 0;
    for (size_t i = 0; i < strides.size(); ++i)
      unit = (move.axes >> i & 1U) != 0 ? std::gcd(unit, strides[i]) : unit;
    const int64_t least = std::ranges::min(list);
    for (int64_t& entry : list) entry = unit == 0 ? 0 : (entry - least) / unit;
    cuts_.local_.copy.byte_offset += least;
    local = {axis.count, unit, list.data()};
    return absl::OkStatus();
  }

  uint32_t ConnectedAxes(uint32_t axes) const {
    for (uint32_t before = 0; before != axes;) {
      before = axes;
      for (const Move& move : moves_) axes |= (move.axes & axes) != 0 ? move.axes : 0;
    }
    return axes;
  }

  int64_t NumberPart(uint32_t axes, const Coordinates& at) const {
    int64_t part = 0;
    for (size_t i = 0; i < at.size(); ++i)
      part += (axes >> i & 1U) != 0 ? grid_.NumberPart(i, at[i]) : 0;
    return part;
  }

  absl::Status CutGroup(Group& group) {
    std::vector<Run>& runs = cuts_.runs_;
    const size_t first_run = runs.size();
    chosen_.clear();
    TS_RETURN_IF_ERROR(CutLoops(group.loops, origin_));
    std::ranges::sort(std::span(runs).subspan(first_run), {},
                      [](const Run& run) { return std::pair(run.number_part, run.first_range); });
    group.first_cell = cuts_.cell_starts_.size();
    for (size_t i = first_run; i < runs.size(); ++i) {
      if (i == first_run || runs[i].number_part != runs[i - 1].number_part)
        cuts_.cell_starts_.push_back(i);
    }
    group.cell_count = static_cast<int64_t>(cuts_.cell_starts_.size() - group.first_cell);
    cuts_.chunk_count_ *= group.cell_count;
    return absl::OkStatus();
  }

  // The group's earlier loops have their ranges, whose first element is at `base`.
  absl::Status CutLoops(std::span<const size_t> loops, const Coordinates& base) {
    if (loops.empty()) {
      constexpr int64_t kGrowth = 3;  // A vector is copied as it doubles.
      TS_RETURN_IF_ERROR(reserve_(
          kGrowth * (sizeof(Run) + sizeof(size_t) + chosen_.size() * sizeof(ElementRange))));
      cuts_.runs_.push_back({NumberPart(group_axes_, base), cuts_.ranges_.size()});
      cuts_.ranges_.insert(cuts_.ranges_.end(), chosen_.begin(), chosen_.end());
      return absl::OkStatus();
    }
    for (int64_t first = 0, count = 0; first < copy_.axes[loops.front()].count; first += count) {
      Coordinates at = ShiftAt(loops.front(), first);
      for (size_t i = 0; i < at.size(); ++i) at[i] += base[i];
      count = RunLength(loops, base, first, at);
      chosen_.push_back({first, first + count});
      TS_RETURN_IF_ERROR(CutLoops(loops.subspan(1), at));
      chosen_.pop_back();
    }
    return absl::OkStatus();
  }

  // Returns how many positions of the first loop, from the one that is `at` there, stay in one
  // chunk along its axes, wherever the later loops go. One that does not stay is a run by itself.
  int64_t RunLength(std::span<const size_t> loops, const Coordinates& base, int64_t first,
                    const Coordinates& at) const {
    const size_t loop = loops.front();
    const Move& move = moves_[loop];
    int64_t count = copy_.axes[loop].count - first;
    Coordinates least(at.size());  // The coordinates must stay within these.
    Coordinates most(at.size());
    for (size_t i = 0; i < at.size(); ++i) {
      if ((move.axes >> i & 1U) == 0) continue;
      least[i] = at[i] - at[i] % shape_[i];
      most[i] = least[i] + shape_[i] - 1;
      for (const size_t later : loops.subspan(1)) {
        least[i] -= moves_[later].lowest[i];
        most[i] -= moves_[later].highest[i];
      }
      if (at[i] < least[i] || at[i] > most[i]) return 1;
      if (!move.step.empty())
        count =
            std::min(count, ((move.step[i] > 0 ? most[i] : least[i]) - at[i]) / move.step[i] + 1);
    }
    for (int64_t length = 1; move.step.empty() && length < count; ++length) {
      const Coordinates shift = ShiftAt(loop, first + length);
      for (size_t i = 0; i < at.size(); ++i) {
        if ((move.axes >> i & 1U) != 0 &&
            (base[i] + shift[i] < least[i] || base[i] + shift[i] > most[i]))
          return length;
      }
    }
    return count;
  }

  ChunkCuts& cuts_;
  const ChunkGrid& grid_;
  const Shape& shape_;  // It is that of a chunk.
  const StridedCopy& copy_;
  ReserveBytes reserve_;
  int64_t address_;  // These two are of the transfer's first element.
  Coordinates origin_;
  PerAxis<Move> moves_;
  uint32_t group_axes_ = 0;
  PerAxis<ElementRange> chosen_;
};

absl::StatusOr<ChunkCuts> ChunkCuts::Make(const ChunkGrid& grid, const Transfer& transfer,
                                          std::span<std::byte> out, ReserveBytes reserve) {
  ChunkCuts cuts(grid, transfer, out);
  TS_RETURN_IF_ERROR(Cutter(cuts, transfer.copy, reserve).Cut());
  return cuts;
}

PerAxis<std::span<const ChunkCuts::Run>> ChunkCuts::CellsOf(int64_t position) const {
  PerAxis<std::span<const Run>> cells;
  for (const Group& group : groups_) {
    const size_t cell = group.first_cell + position % group.cell_count;
    cells.push_back(
        std::span(runs_).subspan(cell_starts_[cell], cell_starts_[cell + 1] - cell_starts_[cell]));
    position /= group.cell_count;
  }
  return cells;
}

int64_t ChunkCuts::NumberOf(int64_t position) const {
  int64_t number = fixed_number_part_;
  for (const std::span<const Run> cell : CellsOf(position)) number += cell.front().number_part;
  return number;
}

absl::Status ChunkCuts::ForEachPiece(int64_t position, PieceVisitor visit) const {
  const format::Chunking& chunking = grid_->chunking();
  Coordinates corner = grid_->PositionOf(NumberOf(position));
  for (size_t i = 0; i < corner.size(); ++i) corner[i] *= chunking.shape[i];
  const int64_t byte_offset = local_.copy.byte_offset - Dot(corner, chunking.byte_strides);
  const PerAxis<std::span<const Run>> cells = CellsOf(position);
  PerAxis<size_t> picks(cells.size());
  PerAxis<ElementRange> ranges(local_.copy.axes.size());
  size_t carry = 0;
  do {
    for (size_t group = 0; group < cells.size(); ++group) {
      for (size_t range = cells[group][picks[group]].first_range;
           const size_t loop : groups_[group].loops)
        ranges[loop] = ranges_[range++];
    }
    Transfer piece{.copy = {local_.copy.element_bytes, local_.copy.swap_bytes, byte_offset},
                   .types = local_.types};
    int64_t out_offset = 0;
    for (size_t loop = 0; loop < ranges.size(); ++loop) {
      CopyAxis axis = local_.copy.axes[loop];
      piece.copy.byte_offset += axis.Narrow(ranges[loop].begin, ranges[loop].size());
      piece.AppendAxis(axis, local_.out_strides[loop]);
      out_offset += ranges[loop].begin * local_.out_strides[loop];
    }
    TS_RETURN_IF_ERROR(visit(piece, out_.subspan(out_offset, piece.OutBytes())));
    for (carry = 0; carry < cells.size() && ++picks[carry] == cells[carry].size(); ++carry)
      picks[carry] = 0;
  } while (carry < cells.size());
  return absl::OkStatus();
}

}  // namespace tensorslice::server
