#include "summary/block_adder.h"

#include <algorithm>

#include "row_copy.h"
#include "tensorslice/cpu_backend.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cpu {
namespace {

// What is gathered at once.
constexpr int64_t kGatheredBytes = 16 << 10;

CopyAxis InnermostOf(const StridedCopy& copy) {
  return copy.axes.empty() ? CopyAxis{} : copy.axes.back();
}

// Calls `visit` with the offset of each position of the first `depth` loops, in order.
template <typename Visitor>
void ForEachOffset(const StridedCopy& copy, size_t depth, const Visitor& visit, size_t level = 0,
                   int64_t offset = 0) {
  if (level == depth) return visit(copy.byte_offset + offset);
  for (int64_t i = 0; i < copy.axes[level].count; ++i)
    ForEachOffset(copy, depth, visit, level + 1, offset + copy.axes[level].ByteOffset(i));
}

// Does so for each run of the innermost loop.
template <typename Visitor>
void ForEachRun(const StridedCopy& copy, const Visitor& visit) {
  ForEachOffset(copy, std::max<size_t>(copy.axes.size(), 1) - 1, visit);
}

void AppendDenseAxes(Transfer& transfer, const StridedCopy& box, int64_t innermost_stride) {
  int64_t stride = innermost_stride * box.ElementCount();
  for (const CopyAxis& axis : box.axes) transfer.AppendAxis(axis, stride /= axis.count);
  transfer.copy.byte_offset += box.byte_offset;
}

}  // namespace

absl::Status BlockAdder::Add(const BlockSides& sides, Totals& totals, int64_t elements,
                             bool is_alone) {
  TS_ASSIGN_OR_RETURN(const Loops loops, Find(sides, totals, is_alone));
  switch (input_.blocks().lanes()) {
    case Lanes::kResults:
      AddAsColumns(loops.outer, loops.results, totals);
      break;
    case Lanes::kRows:
      ForEachOffset(loops.outer, loops.outer.axes.size(), [&](int64_t offset) {
        AddAsRows(loops.results, {.byte_offset = offset, .axes = loops.inner.axes}, totals);
      });
      break;
    case Lanes::kShortRows:
      AddShortRows(loops, totals, elements);
      break;
    case Lanes::kInterleaved:
      AddInterleaved(loops, totals, elements);
  }
  return absl::OkStatus();
}

absl::StatusOr<BlockAdder::Loops> BlockAdder::Find(const BlockSides& sides, const Totals& totals,
                                                   bool is_alone) {
  const Summary& summary = input_.blocks().summary();
  if (!summary.is_input_linear) return Read(sides, totals, is_alone);
  Loops loops = LoopsOf(sides, summary.input_steps);
  StridedCopy block = input_.plan().outline();
  block.axes = loops.results.axes;
  for (const StridedCopy* within : {&loops.outer, &loops.inner})
    block.axes.insert(block.axes.end(), within->axes.begin(), within->axes.end());
  for (size_t axis = 0; axis < sides.size(); ++axis)
    block.byte_offset += sides[axis].first * summary.input_steps[axis];
  const std::span<const std::byte> source = input_.BytesAtHand(block);
  if (source.empty()) return Read(sides, totals, is_alone);
  ReadFrom(source.data(), block, summary.input, totals);
  return loops;
}

absl::StatusOr<BlockAdder::Loops> BlockAdder::Read(const BlockSides& sides, const Totals& totals,
                                                   bool is_alone) {
  IndexStep index;
  BlockSides dense = sides;
  for (BlockSide& side : dense) {
    const int64_t step = side.elements == 1 ? side.spacing : 1;
    const int64_t last = side.first + (side.elements * side.results - 1) * step;
    index.terms.emplace_back(Slice{side.first, last + 1, step});
    side.spacing = side.elements;
  }
  TS_ASSIGN_OR_RETURN(const Plan block, input_.plan().Part(index));
  const TensorSpec& spec = block.result();
  if (std::ssize(block_.bytes()) < spec.byte_count()) {
    block_ = {};
    TS_ASSIGN_OR_RETURN(block_, Buffer::Allocate(spec.byte_count()));
  }
  const CpuBackend on_this_thread({.min_task_bytes = INT64_MAX, .min_streamed_bytes = INT64_MAX});
  TS_RETURN_IF_ERROR(
      input_.Read(block, block_.bytes().first(spec.byte_count()), on_this_thread, is_alone));
  ReadFrom(block_.bytes().data(), {ByteWidth(spec.type())},
           {.result = spec, .types = {NumberTypeOf(spec.type())}}, totals);
  return LoopsOf(dense, Layout{spec}.ByteStrides());
}

BlockAdder::Loops BlockAdder::LoopsOf(const BlockSides& sides,
                                      const PerAxis<int64_t>& steps) const {
  Loops loops;
  for (size_t axis = 0; axis < sides.size(); ++axis) {
    const BlockSide& side = sides[axis];
    if (side.results > 1) loops.results.AppendAxis({side.results, side.spacing * steps[axis]});
    (axis < input_.blocks().first_inner_axis() ? loops.outer : loops.inner)
        .AppendAxis({side.elements, steps[axis]});
  }
  return loops;
}

void BlockAdder::ReadFrom(const std::byte* source, const StridedCopy& elements, const View& view,
                          const Totals& totals) {
  source_ = source;
  types_ = view.types;
  if (types_.back() != totals.element_type()) types_.push_back(totals.element_type());
  conversion_.copy.element_bytes = elements.element_bytes;
  conversion_.copy.swap_bytes = elements.swap_bytes;
  conversion_.copy.byte_offset = elements.byte_offset;
  conversion_.types = std::span(types_).first(types_.size() > 1 ? types_.size() : 0);
  conversion_.decodings = view.decodings();
}

bool BlockAdder::IsDirect(const StridedCopy& columns) const {
  constexpr int64_t kShortestRun = 16;
  const CopyAxis innermost = InnermostOf(columns);
  return conversion_.types.empty() && conversion_.copy.swap_bytes == 1 &&
         innermost.byte_stride == conversion_.copy.element_bytes &&
         (columns.axes.size() == 1 || innermost.count >= kShortestRun);
}

void BlockAdder::AddAsColumns(const StridedCopy& rows, const StridedCopy& results, Totals& totals) {
  const CopyAxis columns = InnermostOf(results);
  if (IsDirect(results)) {
    const std::byte* const first = source_ + conversion_.copy.byte_offset;
    const CopyAxis run = InnermostOf(rows);
    int64_t result = 0;
    return ForEachRun(results, [&](int64_t result_offset) {
      ForEachRun(rows, [&](int64_t offset) {
        totals.AddColumns(
            {first + result_offset + offset, run.count, run.byte_stride, columns.count}, result);
      });
      result += columns.count;
    });
  }
  const bool is_turned = std::abs(InnermostOf(rows).byte_stride) < std::abs(columns.byte_stride);
  const int64_t row_count = rows.ElementCount();
  const int64_t result_count = results.ElementCount();
  const int64_t room = kGatheredBytes / conversion_.OutElementBytes();
  const int64_t width =
      std::min(result_count, room / std::min<int64_t>(row_count, is_turned ? 32 : 2));
  for (int64_t result = 0; result < result_count; result += width) {
    const ElementRange range{result, std::min(result + width, result_count)};
    for (int64_t row = 0, height = room / width; row < row_count; row += height)
      totals.AddColumns(Gather(rows, {row, std::min(row + height, row_count)}, results, range),
                        result);
  }
}

void BlockAdder::AddAsRows(const StridedCopy& results, const StridedCopy& row, Totals& totals) {
  const int64_t length = row.ElementCount();
  const int64_t width = std::min(length, kMaxRowElements);
  const int64_t element_bytes = conversion_.OutElementBytes();
  if (row.axes.size() == 1 && IsDirect(row)) {
    const std::byte* const first = source_ + conversion_.copy.byte_offset + row.byte_offset;
    const CopyAxis run = InnermostOf(results);
    const int64_t height = length == width ? run.count : 1;
    int64_t result = 0;
    return ForEachRun(results, [&](int64_t offset) {
      for (int64_t i = 0; i < run.count; i += height, result += height) {
        for (int64_t at = 0; at < length; at += width) {
          totals.AddRows({first + offset + run.ByteOffset(i) + at * element_bytes, height,
                          run.byte_stride, std::min(width, length - at)},
                         result);
        }
      }
    });
  }
  const int64_t height = std::max<int64_t>(kGatheredBytes / element_bytes / width, 1);
  for (int64_t result = 0, count = results.ElementCount(); result < count; result += height) {
    const ElementRange range{result, std::min(result + height, count)};
    for (int64_t at = 0; at < length; at += width)
      totals.AddRows(Gather(results, range, row, {at, std::min(at + width, length)}), result);
  }
}

void BlockAdder::AddShortRows(const Loops& loops, Totals& totals, int64_t elements) {
  constexpr int64_t kStrandsAtOnce = 2048;
  Strands strands{.count = loops.inner.ElementCount(),
                  .are_adjacent = true,
                  .elements = loops.outer.ElementCount()};
  const int64_t step = kStrandsAtOnce / strands.count;
  for (int64_t first = 0, count = loops.results.ElementCount(); first < count; first += step) {
    loops.results.ForEachBox({first, std::min(first + step, count)}, [&](StridedCopy columns) {
      strands.first_result += strands.results;
      strands.results = columns.ElementCount();
      for (const CopyAxis& axis : loops.inner.axes) columns.AppendAxis(axis);
      strands_->Reset(columns.ElementCount());
      AddAsColumns(loops.outer, columns, *strands_);
      totals.Merge(*strands_, strands, elements);
    });
  }
}

// Element i of a result goes to strand i % kStrands, and those that are left over to its total.
void BlockAdder::AddInterleaved(const Loops& loops, Totals& totals, int64_t elements) {
  constexpr int64_t kStrands = 128;
  const int64_t results = loops.results.ElementCount();
  const int64_t row_count = loops.outer.ElementCount();
  const int64_t rounds = row_count / kStrands;
  const int64_t round_bytes = kStrands * results * conversion_.OutElementBytes();
  StridedCopy all = loops.outer;
  for (const CopyAxis& axis : loops.results.axes) all.AppendAxis(axis);
  const bool is_direct = all.axes.size() == 1 && IsDirect(all);
  const int64_t step = is_direct ? rounds : std::max<int64_t>(kGatheredBytes / round_bytes, 1);
  strands_->Reset(kStrands * results);
  for (int64_t round = 0; round < rounds; round += step) {
    const int64_t end = std::min(round + step, rounds);
    const std::byte* const from =
        is_direct
            ? source_ + conversion_.copy.byte_offset
            : Gather(loops.outer, {round * kStrands, end * kStrands}, loops.results, {0, results})
                  .from;
    strands_->AddColumns({from, end - round, round_bytes, kStrands * results}, 0);
  }
  totals.Merge(*strands_, {.results = results, .count = kStrands, .elements = rounds}, elements);
  if (rounds * kStrands < row_count)
    totals.AddColumns(
        Gather(loops.outer, {rounds * kStrands, row_count}, loops.results, {0, results}), 0);
}

Matrix BlockAdder::Gather(const StridedCopy& rows, ElementRange row_range,
                          const StridedCopy& columns, ElementRange column_range) {
  const int64_t element_bytes = conversion_.OutElementBytes();
  const int64_t row_bytes = column_range.size() * element_bytes;
  scratch_.resize(std::max<size_t>(scratch_.size(), row_range.size() * row_bytes));
  std::byte* first_row = scratch_.data();
  rows.ForEachBox(row_range, [&](const StridedCopy& some_rows) {
    std::byte* out = first_row;
    columns.ForEachBox(column_range, [&](const StridedCopy& some_columns) {
      Transfer transfer = conversion_;
      AppendDenseAxes(transfer, some_rows, row_bytes);
      AppendDenseAxes(transfer, some_columns, element_bytes);
      const RowCopy copy(transfer, source_, out, /*streams=*/false);
      copy.Run(copy.whole());
      out += some_columns.ElementCount() * element_bytes;
    });
    first_row += some_rows.ElementCount() * row_bytes;
  });
  return {scratch_.data(), row_range.size(), row_bytes, column_range.size()};
}

}  // namespace tensorslice::cpu
