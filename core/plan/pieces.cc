#include "tensorslice/internal/pieces.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "tensorslice/internal/boxes.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/tensor.h"

namespace tensorslice {
namespace {

constexpr int64_t kPageBytes = 4096;

// The box's outermost axis has the longest stride, so halving that halves the cost.
absl::Status Halve(const StridedCopy& box, int64_t max_cost, PieceCopier copy_piece,
                   std::span<std::byte> out) {
  const Footprint spans = SpansOf(box);
  if (box.axes.empty() || FetchCost(spans) <= max_cost) return copy_piece(box, spans, out);

  return CopyHalves(box, out, [&](const StridedCopy& half, std::span<std::byte> half_out) {
    return Halve(half, max_cost, copy_piece, half_out);
  });
}

absl::Status CopyBox(const StridedCopy& box, const Backend& backend, int64_t max_cost,
                     PieceCopier copy_piece, std::span<std::byte> out) {
  PerAxis<size_t> source_order(box.axes.size());
  std::iota(source_order.begin(), source_order.end(), 0);
  PerAxis<int64_t> pitches;
  for (const CopyAxis& axis : box.axes) pitches.push_back(PitchOf(axis));
  std::ranges::sort(source_order, {}, [&](size_t axis) { return std::pair(-pitches[axis], axis); });
  if (std::ranges::is_sorted(source_order) || FetchCost(SpansOf(box)) <= max_cost) {
    return Halve(box, max_cost, copy_piece, out);
  }

  StridedCopy gather{box.element_bytes, box.swap_bytes, box.byte_offset};
  PerAxis<CopyAxis> gathered_axes(box.axes.size());
  int64_t stride = std::ssize(out);
  for (const size_t axis : source_order) {
    gather.AppendAxis(box.axes[axis]);
    stride /= box.axes[axis].count;
    gathered_axes[axis] = {box.axes[axis].count, stride};
  }
  StridedCopy turn{box.element_bytes};
  for (const CopyAxis& axis : gathered_axes) turn.AppendAxis(axis);

  TS_ASSIGN_OR_RETURN(Buffer gathered, Buffer::Allocate(std::ssize(out)));
  TS_RETURN_IF_ERROR(Halve(gather, max_cost, copy_piece, gathered.bytes()));
  return backend.Apply(Transfer::Of(turn), gathered.bytes(), out);
}

}  // namespace

Footprint SpansOf(const StridedCopy& box) { return {box, kPageBytes}; }

int64_t FetchCost(const Footprint& spans) {
  return CheckedMultiply(spans.span_count(), spans.span_bytes() + kPageBytes).value_or(INT64_MAX);
}

int64_t FetchCost(const StridedCopy& copy, ElementRange range) {
  int64_t cost = 0;
  copy.ForEachBox(range, [&](const StridedCopy& box) {
    cost = CheckedAdd(cost, FetchCost(SpansOf(box))).value_or(INT64_MAX);
  });
  return cost;
}

absl::Status CopyInPieces(const StridedCopy& copy, ElementRange range, const Backend& backend,
                          int64_t max_cost, PieceCopier copy_piece, std::span<std::byte> out) {
  return CopyBoxes(copy, range, out, [&](const StridedCopy& box, std::span<std::byte> box_out) {
    return CopyBox(box, backend, max_cost, copy_piece, box_out);
  });
}

}  // namespace tensorslice
