#include "remap.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>
#include <vector>

#include "axis_groups.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {
namespace {

// Padding that reflects or wraps more often than this becomes a table.
constexpr size_t kMaxRunsOfAnAxis = 16;

// Consecutive positions of a new axis: `count` old ones that are `step` apart, or else padding.
struct Run {
  int64_t count;
  int64_t start = 0;
  int64_t step = 0;
  int fill = 0;
};

// Returns the run that starts at `position` of a padded axis of `length`. The last has no end.
Run PaddedRunAt(const Padding& padding, int64_t length, int64_t position) {
  const int64_t at = position - padding.before;
  if (at >= 0 && at < length) return {length - at, at, 1};
  const int64_t rest = at < 0 ? -at : INT64_MAX;
  if (padding.mode == PadMode::kConstant)
    return {.count = rest, .fill = at < 0 ? padding.fill_before : padding.fill_after};
  if (padding.mode == PadMode::kEdge || length == 1) return {rest, at < 0 ? 0 : length - 1};
  const int64_t period = padding.mode == PadMode::kWrap ? length : length - 1;
  const int64_t turn = at / period - (at % period < 0 ? 1 : 0);
  const int64_t phase = at - turn * period;
  if (padding.mode == PadMode::kWrap || turn % 2 == 0) return {period - phase, phase, 1};
  return {period - phase, period - phase, -1};
}

// Appends to `cut` what `run` picks of `loop`. Returns false if that would take a new table.
bool AppendRun(const Loop& loop, Run run, Loop& cut) {
  if (run.fill != 0)
    cut.segments.push_back({.first = cut.count(), .count = run.count, .fill = run.fill});
  while (run.fill == 0 && run.count > 0) {
    const Segment& old = loop.SegmentAt(run.start);
    const int64_t at = run.start - old.first;
    const int64_t room = run.step > 0 ? old.count - 1 - at : at;
    const int64_t count =
        run.step == 0 ? run.count : std::min(run.count, room / std::abs(run.step) + 1);
    Segment picked{cut.count(), count,   old.OffsetAt(at), count > 1 ? old.step * run.step : 0,
                   nullptr,     old.fill};
    if (old.list != nullptr && picked.step != 0) {
      if (run.step != 1) return false;
      picked.offset = old.offset;
      picked.list = old.list + at;
    }
    cut.segments.push_back(picked);
    run.count -= count;
    if (run.count > 0) run.start += count * run.step;
  }
  return true;
}

const IndexList& KeepTable(View& view, IndexList&& table) {
  return *view.tables.emplace_back(std::make_shared<const IndexList>(std::move(table)));
}

// One of the summands of an address: a group of old axes, and a map for each of them.
struct Term {
  const AxisGroup* group;
  absl::InlinedVector<AxisMap, 1> maps;
  int first_axis = kMaxRank;  // The term depends on no new axis outside these.
  int end_axis = 0;
};

class Remapper {
 public:
  Remapper(View& view, Shape old_shape, ReserveBytes reserve)
      : view_(view),
        old_shape_(std::move(old_shape)),
        shape_(view.result.shape()),
        reserve_(reserve) {}

  absl::Status BuildLoops(std::span<const AxisGroup> groups, std::span<const AxisMap> maps) {
    terms_.reserve(groups.size() + 1);
    for (const AxisGroup& group : groups)
      AddTerms(group, maps.subspan(group.first_axis, group.end_axis - group.first_axis));
    std::ranges::sort(terms_, {}, &Term::first_axis);
    std::span<const Term> rest = terms_;
    for (int axis = 0, end = 1; axis < std::ssize(shape_); axis = end++) {
      size_t count = 0;
      for (; count < rest.size() && rest[count].first_axis < end; ++count)
        end = std::max(end, rest[count].end_axis);
      if (count == 0) {
        AddLoop(PlainLoop(shape_[axis], 0));
      } else if (count > 1 || !(KeepLoops(rest.front()) || CutLoop(rest.front()))) {
        TS_RETURN_IF_ERROR(Tabulate(rest.first(count), axis, end));
      }
      rest = rest.subspan(count);
    }
    return absl::OkStatus();
  }

 private:
  // Along a linear axis an array and a step can be told apart, so windows need only a small table.
  void AddTerms(const AxisGroup& group, std::span<const AxisMap> maps) {
    if (const AxisMap& map = maps.front();
        group.IsLinear() && map.positions != nullptr && map.axis != AxisMap::kNone) {
      AddTerm({&group, {AxisMap{.start = map.start, .axis = map.axis, .step = map.step}}});
      AddTerm({&group, {AxisMap{.positions = map.positions, .strides = map.strides}}});
    } else {
      AddTerm({&group, {maps.begin(), maps.end()}});
    }
  }

  void AddTerm(Term term) {
    for (const AxisMap& map : term.maps) {
      for (int axis = 0; axis < std::ssize(shape_); ++axis) {
        if (shape_[axis] == 1 ||
            (axis != map.axis && (map.positions == nullptr || map.strides[axis] == 0)))
          continue;
        term.first_axis = std::min(term.first_axis, axis);
        term.end_axis = std::max(term.end_axis, axis + 1);
      }
    }
    if (term.end_axis > 0) return terms_.push_back(std::move(term));
    const Place place = PlaceOf(term, PerAxis<int64_t>(shape_.size()));
    view_.origin += place.offset;
    view_.fill = std::max(view_.fill, place.fill);
  }

  void AddLoop(Loop loop) {
    if (Segment& only = loop.segments.front(); loop.segments.size() == 1) {
      view_.origin += std::exchange(only.offset, 0);
      view_.fill = std::max(view_.fill, std::exchange(only.fill, 0));
    }
    if (loop.count() > 1) view_.loops.push_back(std::move(loop));
  }

  // Keeps the term's loops if its axes stay whole, in order, and with no other between them.
  bool KeepLoops(const Term& term) {
    int next = term.first_axis;
    for (int old_axis = term.group->first_axis; const AxisMap& map : term.maps) {
      const int64_t length = old_shape_[old_axis++];
      if (map.positions != nullptr || map.padding) return false;
      if (length == 1) continue;
      while (next < term.end_axis && shape_[next] == 1) ++next;
      if (map.axis != next++ || map.step != 1 || shape_[map.axis] != length) return false;
    }
    for (const Loop& loop : term.group->loops) AddLoop(loop);
    return true;
  }

  // Slices or pads one axis that is one loop.
  bool CutLoop(const Term& term) {
    const AxisMap& map = term.maps.front();
    if (term.maps.size() > 1 || term.group->loops.size() > 1 || map.positions != nullptr)
      return false;
    const Loop unit = PlainLoop(1, 0);
    const Loop& loop = term.group->loops.empty() ? unit : term.group->loops.front();
    const int64_t count = shape_[map.axis];
    Loop cut;
    for (size_t runs = 0; cut.count() < count; ++runs) {
      auto run = map.padding ? PaddedRunAt(*map.padding, loop.count(), cut.count())
                             : Run{count, map.start, map.step};
      run.count = std::min(run.count, count - cut.count());
      if (runs == kMaxRunsOfAnAxis || !AppendRun(loop, run, cut)) return false;
      if (cut.segments.size() > loop.segments.size() + kMaxRunsOfAnAxis * kMaxRunsOfAnAxis)
        return false;
    }
    if (!reserve_(std::ssize(cut.segments) * sizeof(Segment)).ok())
      return false;  // Tabulate will say so.
    AddLoop(std::move(cut));
    return true;
  }

  Place PlaceOf(const Term& term, const PerAxis<int64_t>& position) const {
    int64_t element = 0;
    int fill = 0;
    for (int old_axis = term.group->first_axis; const AxisMap& map : term.maps) {
      const int64_t length = old_shape_[old_axis++];
      int64_t at =
          map.axis == AxisMap::kNone ? map.start : map.start + map.step * position[map.axis];
      if (map.padding) {
        const auto run = PaddedRunAt(*map.padding, length, at);
        at = run.start;
        fill = std::max(fill, run.fill);
      } else if (map.positions != nullptr) {
        const int64_t entry = map.positions[std::inner_product(position.begin(), position.end(),
                                                               map.strides.begin(), int64_t{0})];
        at += entry < 0 ? entry + length : entry;
      }
      element = element * length + at;
    }
    return fill != 0 ? Place{.fill = fill} : term.group->PlaceOf(element);
  }

  // Returns the distance between the entries of the map's array that consecutive positions of these
  // new axes take, if that distance is constant.
  std::optional<int64_t> ArrayPitch(const AxisMap& map, int first_axis, int end_axis) const {
    const int64_t pitch = map.strides[end_axis - 1];
    int64_t stride = pitch;
    for (int axis = end_axis; axis-- > first_axis; stride *= shape_[axis]) {
      if (shape_[axis] > 1 && map.strides[axis] != stride) return std::nullopt;
    }
    return pitch;
  }

  // The commonest term of a table, an array along a linear axis that has just the table's shape,
  // needs no walk over positions.
  bool AddArrayAtOnce(const Term& term, int first_axis, int end_axis, IndexList& offsets) const {
    const AxisMap& map = term.maps.front();
    if (!term.group->IsLinear() || map.positions == nullptr) return false;
    const std::optional<int64_t> pitch = ArrayPitch(map, first_axis, end_axis);
    if (!pitch) return false;
    const Segment& line = term.group->loops[0].segments[0];
    for (const int64_t* entry = map.positions; int64_t& offset : offsets) {
      offset += line.step * (*entry < 0 ? *entry + line.count : *entry);
      if (&offset != &offsets.back()) entry += *pitch;
    }
    return true;
  }

  // A lone, dense array along a rising linear axis is a table as it stands, in units of that axis.
  bool AddArrayAsTable(const Term& term, int64_t count) {
    const AxisMap& map = term.maps.front();
    if (!term.group->IsLinear() || map.positions == nullptr ||
        ArrayPitch(map, term.first_axis, term.end_axis) != 1)
      return false;
    const Segment& line = term.group->loops[0].segments[0];
    if (line.step <= 0) return false;
    const IndexList& table =
        AddTableOfPositions(view_, std::span(map.positions, count), line.count);
    AddLoop({{Segment{.count = count, .step = line.step, .list = table.data()}}});
    return true;
  }

  absl::Status Tabulate(std::span<const Term> terms, int first_axis, int end_axis) {
    const int64_t count =
        std::reduce(&shape_[first_axis], shape_.data() + end_axis, int64_t{1}, std::multiplies());
    TS_RETURN_IF_ERROR(MakeRoomForTable(view_, count, reserve_));
    if (terms.size() == 1 && AddArrayAsTable(terms.front(), count)) return absl::OkStatus();
    IndexList offsets(count);
    if (!view_.fills.empty()) TS_RETURN_IF_ERROR(reserve_(count * sizeof(uint16_t)));
    std::vector<uint16_t> fills(view_.fills.empty() ? 0 : count);
    for (const Term& term : terms) {
      if (AddArrayAtOnce(term, first_axis, end_axis, offsets)) continue;
      PerAxis<int64_t> position(shape_.size());
      for (int64_t i = 0; i < count; ++i) {
        const Place place = PlaceOf(term, position);
        offsets[i] += place.offset;
        if (place.fill != 0) fills[i] = std::max<int>(fills[i], place.fill);
        for (int axis = end_axis - 1; axis >= first_axis && ++position[axis] == shape_[axis];
             --axis)
          position[axis] = 0;
      }
    }
    return AddTable(std::move(offsets), fills, UnitOf(terms));
  }

  // Returns a divisor of all offsets. As a list's step, it tells kernels how close entries can be.
  static int64_t UnitOf(std::span<const Term> terms) {
    int64_t unit = 0;
    for (const Term& term : terms) {
      for (const Loop& loop : term.group->loops) {
        for (const Segment& segment : loop.segments)
          unit = std::gcd(unit, std::gcd(segment.step, segment.offset));
      }
    }
    return std::max<int64_t>(unit, 1);
  }

  // Adds a loop with a segment for each run of equal fills, of which there may be none.
  absl::Status AddTable(IndexList offsets, std::span<const uint16_t> fills, int64_t unit) {
    const int64_t lowest = std::ranges::min(offsets);
    for (int64_t& offset : offsets) offset = (offset - lowest) / unit;
    const IndexList& table = KeepTable(view_, std::move(offsets));
    int64_t runs = 1;
    for (size_t i = 1; i < fills.size(); ++i) runs += fills[i] != fills[i - 1] ? 1 : 0;
    TS_RETURN_IF_ERROR(
        MakeRoomForTable(view_, (runs - 1) * sizeof(Segment) / sizeof(int64_t), reserve_));
    Loop loop;
    loop.segments.reserve(runs);
    for (int64_t first = 0, end = 0; first < std::ssize(table); first = end) {
      const int fill = fills.empty() ? 0 : fills[first];
      end = fills.empty() ? std::ssize(table)
                          : std::find_if(fills.begin() + first, fills.end(), [&](int other) {
                              return other != fill;
                            }) - fills.begin();
      loop.segments.push_back(fill != 0
                                  ? Segment{.first = first, .count = end - first, .fill = fill}
                                  : Segment{first, end - first, lowest, unit, &table[first]});
    }
    AddLoop(std::move(loop));
    return absl::OkStatus();
  }

  View& view_;
  const Shape old_shape_;
  const Shape& shape_;
  ReserveBytes reserve_;
  std::vector<Term> terms_;
};

}  // namespace

absl::Status MakeRoomForTable(View& view, int64_t entries, ReserveBytes reserve) {
  if (entries > kMaxTableEntries - view.table_entries) {
    return Error(
        ErrorReason::kLimitExceeded,
        "the view needs a table of %d positions, and may have %d in all; read it in parts, or "
        "end the chain at its arrays or its reshape, and do the rest to the result",
        entries, kMaxTableEntries);
  }
  view.table_entries += entries;
  return reserve(entries * sizeof(int64_t));
}

const IndexList& AddTableOfPositions(View& view, std::span<const int64_t> positions,
                                     int64_t length) {
  IndexList table(positions.begin(), positions.end());
  for (int64_t& position : table) position += position < 0 ? length : 0;
  return KeepTable(view, std::move(table));
}

absl::Status Reshape(View& view, Shape&& shape) {
  TS_ASSIGN_OR_RETURN(view.result, view.result.WithShape(std::move(shape)));
  return absl::OkStatus();
}

absl::Status Remap(View& view, Shape shape, std::span<const AxisMap> maps, ReserveBytes reserve) {
  const std::vector<AxisGroup> groups = TakeAxisGroups(view);
  Shape old_shape = view.result.shape();
  TS_RETURN_IF_ERROR(Reshape(view, std::move(shape)));
  if (view.result.element_count() == 0) return absl::OkStatus();
  view.loops.reserve(view.result.rank());
  return Remapper(view, std::move(old_shape), reserve).BuildLoops(groups, maps);
}

}  // namespace tensorslice
