// Most transfers read a box of results, with each loop along an axis of its own, and each tile is
// then written straight to its place. Any other reads from a copy of its *hull*, the least such box
// around it, unless its parts have much cheaper hulls.
#include "summary/summarize.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "row_copy.h"
#include "summary/walk.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/tensor.h"

namespace tensorslice::cpu {
namespace {

void CopyOnThisThread(const Transfer& transfer, const std::byte* source, std::byte* out) {
  const RowCopy copy(transfer, source, out, /*streams=*/false);
  copy.Run(copy.whole());
}

// Returns the transfer of `count` positions of one loop, and moves `out` to its first element.
Transfer Narrowed(const Transfer& transfer, size_t loop, int64_t first, int64_t count,
                  std::byte*& out) {
  Transfer part = transfer;
  part.copy.byte_offset += part.copy.axes[loop].Narrow(first, count);
  out += first * transfer.out_strides[loop];
  if (count > 1) return part;
  part.copy.byte_offset += part.copy.axes[loop].ByteOffset(0);
  part.copy.axes.erase(part.copy.axes.begin() + loop);
  part.out_strides.erase(part.out_strides.begin() + loop);
  return part;
}

int64_t FirstAddressOf(const StridedCopy& copy) {
  int64_t address = copy.byte_offset;
  for (const CopyAxis& loop : copy.axes) address += loop.ByteOffset(0);
  return address;
}

class Summarizer {
 public:
  Summarizer(const SummaryInput& input, const Workers& workers)
      : input_(input), summary_(input.blocks().summary()), workers_(workers) {}

  // Padding makes many transfers of the same results, so those are computed once if they are few.
  absl::Status Write(const Plan& plan, ElementRange range, std::span<std::byte> out) const {
    PerAxis<Selection> all;
    for (const int64_t length : summary_.shape) all.push_back({.count = length});
    std::optional<Hull> whole;
    if (!plan.is_outline_exact() && CountOf(all) > 0 && Fits(all) &&
        range.size() >= CountOf(all) / 2) {
      TS_ASSIGN_OR_RETURN(whole, Compute(all));
    }
    return plan.ForEachTransfer(
        range, out, [&](const Transfer& transfer, std::span<std::byte> part) {
          if (transfer.constant == nullptr && !whole) return Write(transfer, part.data());
          std::vector<IndexList> lists;
          transfer.constant != nullptr
              ? CopyOnThisThread(transfer, nullptr, part.data())
              : CopyOnThisThread(Readdressed(transfer, *whole, lists),
                                 whole->results.bytes().data(), part.data());
          return absl::OkStatus();
        });
  }

 private:
  struct Hull {
    PerAxis<Selection> box;
    PerAxis<int64_t> byte_strides;
    Buffer results;
  };

  absl::Status Write(const Transfer& transfer, std::byte* out) const {
    const StridedCopy& copy = transfer.copy;
    const PerAxis<Selection> box = HullOf(copy);
    if (const auto axes = OwnAxesOf(copy)) return WriteBox(transfer, box, *axes, out);
    const std::optional<size_t> sparse = SparseLoopOf(transfer, box);
    if (!sparse && Fits(box)) {
      TS_ASSIGN_OR_RETURN(const Hull hull, Compute(box));
      std::vector<IndexList> lists;
      CopyOnThisThread(Readdressed(transfer, hull, lists), hull.results.bytes().data(), out);
      return absl::OkStatus();
    }
    const size_t loop = sparse ? *sparse : WidestLoopOf(copy);
    const auto [count, stride, list] = copy.axes[loop];
    if (!sparse && list != nullptr) {
      IndexList positions(count);
      std::iota(positions.begin(), positions.end(), 0);
      std::ranges::sort(positions, {}, [entries = list](int64_t i) { return entries[i]; });
      return WriteEntries(transfer, loop, positions, out);
    }
    const int64_t step = sparse ? 1 : (count + 1) / 2;
    for (int64_t first = 0; first < count; first += step) {
      std::byte* part_out = out;
      const Transfer part =
          Narrowed(transfer, loop, first, std::min(step, count - first), part_out);
      TS_RETURN_IF_ERROR(Write(part, part_out));
    }
    return absl::OkStatus();
  }

  // Writes some positions of a list, whose entries are in order, so that each half has its own
  // hull.
  absl::Status WriteEntries(const Transfer& transfer, size_t loop,
                            std::span<const int64_t> positions, std::byte* out) const {
    if (positions.size() == 1) {
      const Transfer one = Narrowed(transfer, loop, positions.front(), 1, out);
      return Write(one, out);
    }
    IndexList entries;
    for (const int64_t i : positions) entries.push_back(transfer.copy.axes[loop].list[i]);
    Transfer some = transfer;
    some.copy.axes[loop].count = std::ssize(entries);
    some.copy.axes[loop].list = entries.data();
    const PerAxis<Selection> box = HullOf(some.copy);
    if (!Fits(box)) {
      TS_RETURN_IF_ERROR(WriteEntries(transfer, loop, positions.first(positions.size() / 2), out));
      return WriteEntries(transfer, loop, positions.subspan(positions.size() / 2), out);
    }
    TS_ASSIGN_OR_RETURN(const Hull hull, Compute(box));
    std::vector<IndexList> lists;
    some = Readdressed(some, hull, lists);
    const int64_t out_stride = std::exchange(some.out_strides[loop], 0);
    for (int64_t i = 0; const int64_t position : positions) {
      std::byte* to = out + position * out_stride;
      const Transfer one = Narrowed(some, loop, i++, 1, to);
      CopyOnThisThread(one, hull.results.bytes().data(), to);
    }
    return absl::OkStatus();
  }

  bool Fits(const PerAxis<Selection>& box) const {
    return CountOf(box) * ByteWidth(summary_.type) <= SummaryBlocks::kMaxHullBytes;
  }

  static int64_t CountOf(const PerAxis<Selection>& box) {
    int64_t count = 1;
    for (const Selection& side : box) count *= side.count;
    return count;
  }

  // Returns how far position `i` of the loop lies from its first, along each axis.
  PerAxis<int64_t> MoveOf(const StridedCopy& copy, const CopyAxis& loop, int64_t i) const {
    const int64_t address = FirstAddressOf(copy);
    PerAxis<int64_t> move =
        summary_.CoordinatesOf(address + loop.ByteOffset(i) - loop.ByteOffset(0));
    for (size_t axis = 0; const int64_t first : summary_.CoordinatesOf(address))
      move[axis++] -= first;
    return move;
  }

  PerAxis<Selection> HullOf(const StridedCopy& copy) const {
    PerAxis<int64_t> lowest = summary_.CoordinatesOf(FirstAddressOf(copy));
    PerAxis<int64_t> highest = lowest;
    PerAxis<int64_t> steps(lowest.size());
    for (const CopyAxis& loop : copy.axes) {
      const PerAxis<int64_t> low = lowest;
      const PerAxis<int64_t> high = highest;
      const auto include = [&](int64_t i) {
        for (size_t axis = 0; const int64_t move : MoveOf(copy, loop, i)) {
          lowest[axis] = std::min(lowest[axis], low[axis] + move);
          highest[axis] = std::max(highest[axis], high[axis] + move);
          steps[axis] = std::gcd(steps[axis], move);
          ++axis;
        }
      };
      const int64_t telling = loop.list != nullptr ? loop.count : std::min<int64_t>(loop.count, 2);
      for (int64_t i = 1; i < telling; ++i) include(i);
      include(loop.count - 1);
    }
    PerAxis<Selection> hull;
    for (size_t axis = 0; axis < steps.size(); ++axis) {
      const int64_t step = summary_.window[axis] == 1 ? std::max<int64_t>(steps[axis], 1) : 1;
      hull.push_back({lowest[axis], step, (highest[axis] - lowest[axis]) / step + 1});
    }
    return hull;
  }

  // Returns the axis of each loop, if the copy reads each result of its hull once.
  std::optional<PerAxis<size_t>> OwnAxesOf(const StridedCopy& copy) const {
    PerAxis<size_t> axes;
    for (const CopyAxis& loop : copy.axes) {
      if (loop.list != nullptr) return std::nullopt;
      const PerAxis<int64_t> move = MoveOf(copy, loop, 1);
      const size_t axis = std::ranges::find_if(move, std::identity()) - move.begin();
      if (std::ranges::count_if(move, std::identity()) != 1 || std::ranges::count(axes, axis) > 0 ||
          (summary_.window[axis] != 1 && std::abs(move[axis]) != 1))
        return std::nullopt;
      axes.push_back(axis);
    }
    return axes;
  }

  double CostOf(const PerAxis<Selection>& box) const {
    double cost = 1;
    for (size_t axis = 0; const Selection& side : box)
      cost *= input_.blocks().ReadCostAlong(axis++, side.count, side.count * side.step);
    return cost;
  }

  // Returns a loop whose positions are better done one by one.
  std::optional<size_t> SparseLoopOf(const Transfer& transfer,
                                     const PerAxis<Selection>& hull) const {
    for (size_t loop = 0; loop < transfer.copy.axes.size(); ++loop) {
      StridedCopy one = transfer.copy;
      const auto count = static_cast<double>(std::exchange(one.axes[loop].count, 1));
      if (2 * count * CostOf(HullOf(one)) < CostOf(hull)) return loop;
    }
    return std::nullopt;
  }

  // Returns the loop without which the hull would be smallest.
  size_t WidestLoopOf(const StridedCopy& copy) const {
    PerAxis<int64_t> rest;
    for (size_t loop = 0; loop < copy.axes.size(); ++loop) {
      StridedCopy one = copy;
      one.axes[loop].count = 1;
      rest.push_back(CountOf(HullOf(one)));
    }
    return std::ranges::min_element(rest) - rest.begin();
  }

  absl::Status WriteBox(const Transfer& transfer, const PerAxis<Selection>& box,
                        const PerAxis<size_t>& axes, std::byte* out) const {
    const auto place = [&](const PerAxis<ElementRange>& tile, std::span<const std::byte> results) {
      Transfer piece{.copy = {transfer.copy.element_bytes}, .types = transfer.types};
      std::byte* to = out;
      for (size_t loop = 0; loop < axes.size(); ++loop) {
        const ElementRange range = tile[axes[loop]];
        int64_t stride = piece.copy.element_bytes;
        for (size_t axis = axes[loop] + 1; axis < tile.size(); ++axis) stride *= tile[axis].size();
        const bool descends = transfer.copy.axes[loop].byte_stride < 0;
        if (descends) piece.copy.byte_offset += (range.size() - 1) * stride;
        piece.AppendAxis({range.size(), descends ? -stride : stride}, transfer.out_strides[loop]);
        to += (descends ? box[axes[loop]].count - range.end : range.begin) *
              transfer.out_strides[loop];
      }
      CopyOnThisThread(piece, results.data(), to);
    };
    return WalkSummary(input_, workers_, box, place);
  }

  absl::StatusOr<Hull> Compute(const PerAxis<Selection>& box) const {
    StridedCopy whole{ByteWidth(summary_.type)};
    PerAxis<size_t> axes;
    for (size_t axis = 0; axis < box.size(); ++axis) {
      whole.axes.push_back({box[axis].count, box[axis].step * summary_.pitches[axis]});
      axes.push_back(axis);
    }
    const Transfer dense = Transfer::Of(whole);
    TS_ASSIGN_OR_RETURN(Buffer results, Buffer::Allocate(dense.OutBytes()));
    TS_RETURN_IF_ERROR(WriteBox(dense, box, axes, results.bytes().data()));
    return Hull{box, dense.out_strides, std::move(results)};
  }

  // Returns the transfer that reads the same from the hull's results. It borrows `lists`.
  Transfer Readdressed(Transfer transfer, const Hull& hull, std::vector<IndexList>& lists) const {
    const StridedCopy copy = transfer.copy;
    const auto offset_of = [&](const PerAxis<int64_t>& move) {
      int64_t offset = 0;
      for (size_t axis = 0; axis < move.size(); ++axis)
        offset += move[axis] / hull.box[axis].step * hull.byte_strides[axis];
      return offset;
    };
    PerAxis<int64_t> first = summary_.CoordinatesOf(FirstAddressOf(copy));
    for (size_t axis = 0; axis < first.size(); ++axis) first[axis] -= hull.box[axis].first;
    transfer.copy.byte_offset = offset_of(first);
    for (CopyAxis& loop : transfer.copy.axes) {
      if (loop.list == nullptr) {
        loop.byte_stride = offset_of(MoveOf(copy, loop, 1));
        continue;
      }
      IndexList& list = lists.emplace_back(loop.count);
      for (int64_t i = 0; i < loop.count; ++i) list[i] = offset_of(MoveOf(copy, loop, i));
      const int64_t lowest = std::ranges::min(list);
      for (int64_t& entry : list) entry = (entry - lowest) / copy.element_bytes;
      transfer.copy.byte_offset += lowest;
      loop = {loop.count, copy.element_bytes, list.data()};
    }
    return transfer;
  }

  const SummaryInput& input_;
  const Summary& summary_;
  const Workers& workers_;
};

}  // namespace

absl::Status Summarize(const Plan& plan, const SummaryInput& input, const Workers& workers,
                       ElementRange range, std::span<std::byte> out) {
  return Summarizer(input, workers).Write(plan, range, out);
}

}  // namespace tensorslice::cpu
