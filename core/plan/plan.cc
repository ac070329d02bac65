#include "tensorslice/plan.h"

#include <algorithm>

#include "tensorslice/error.h"
#include "tensorslice/internal/boxes.h"
#include "tensorslice/internal/status_macros.h"
#include "view_transfers.h"

namespace tensorslice {

absl::StatusOr<Plan> Plan::Make(const SliceOperation& slice, const Layout& source) {
  if (!IsSelection(slice)) return FromSteps({IndexStep::Of(std::get<Index>(slice))}, source);
  TS_ASSIGN_OR_RETURN(Selection && selection, Resolve(slice, source.spec.shape()));
  TS_ASSIGN_OR_RETURN(TensorSpec && result,
                      TensorSpec::Make(source.spec.type(), selection.ResultShape()));
  Plan plan(std::move(result));
  plan.source_bytes_ = source.spec.byte_count();

  auto& copy = std::get<StridedCopy>(plan.work_);
  copy.element_bytes = ByteWidth(source.spec.type());
  copy.swap_bytes = source.SwapBytes();
  if (plan.result_.element_count() == 0) {
    copy.AppendAxis({.count = 0});
    return plan;
  }
  if (!selection.list.empty()) {
    plan.list_ = std::make_shared<const IndexList>(std::move(selection.list));
  }
  const PerAxis<int64_t> strides = source.ByteStrides();
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    copy.byte_offset += selection.origin[axis] * strides[axis];
  }
  for (const SelectedAxis& axis : selection.axes) {
    if (axis.source_axis == SelectedAxis::kNew) continue;
    copy.AppendAxis({axis.count, axis.step * strides[axis.source_axis],
                     axis.uses_list ? plan.list_->data() : nullptr});
  }
  return plan;
}

absl::StatusOr<Plan> Plan::FromSteps(const Steps& steps, const Layout& source,
                                     ReserveBytes reserve) {
  TS_ASSIGN_OR_RETURN(View view, View::Make(steps, source.spec, source.ByteStrides(), reserve));
  return FromView(std::move(view), source);
}

Plan Plan::FromView(View view, const Layout& source) {
  Plan plan{TensorSpec(view.result)};
  plan.source_bytes_ = source.spec.byte_count();
  plan.is_plain_ = view.fill == 0 && view.types.size() == 1;
  auto& copy = std::get<StridedCopy>(plan.work_);
  copy.element_bytes = ByteWidth(source.spec.type());
  copy.swap_bytes = source.SwapBytes();
  copy.byte_offset = view.origin;
  if (view.result.element_count() == 0) copy.AppendAxis({.count = 0});
  for (const Loop& loop : view.loops) {
    const auto weight = [](const Segment& segment) {
      return segment.fill == 0 ? segment.count : 0;
    };
    const Segment& most = *std::ranges::max_element(loop.segments, {}, weight);
    const bool is_whole = loop.segments.size() == 1;
    plan.is_plain_ &= is_whole;
    // Padding can stretch a loop far beyond its source.
    const int64_t step =
        is_whole || std::abs(most.step) <= INT64_MAX / 64 / loop.count() ? most.step : 0;
    copy.AppendAxis({loop.count(), step, is_whole ? most.list : nullptr});
  }
  plan.view_ = std::make_shared<const View>(std::move(view));
  return plan;
}

absl::StatusOr<Plan> Plan::Make(const Range& range) {
  TS_ASSIGN_OR_RETURN(const Progression progression, Resolve(range));
  TS_ASSIGN_OR_RETURN(TensorSpec result, TensorSpec::Make(range.type, {progression.count}));
  Plan plan(std::move(result));
  plan.work_ = progression;
  return plan;
}

absl::Status Plan::Run(const Backend& backend, std::span<const std::byte> source,
                       ElementRange range, std::span<std::byte> out) const {
  if (range.begin < 0 || range.begin > range.end || range.end > result_.element_count()) {
    return Error(ErrorReason::kInvalidOffset, "elements %d to %d are not within a result of %d",
                 range.begin, range.end, result_.element_count());
  }
  const int width = ByteWidth(result_.type());
  if (std::ssize(source) != source_bytes_ || std::ssize(out) != range.size() * width) {
    return Error(ErrorReason::kSizeMismatch,
                 "the plan reads a source of %d bytes and writes %d, but was given %d and %d",
                 source_bytes_, range.size() * width, source.size(), out.size());
  }
  if (progression() != nullptr) return backend.Fill(*progression(), range, out);
  if (is_plain_) {
    return CopyBoxes(*copy(), range, out,
                     [&](const StridedCopy& box, std::span<std::byte> box_out) {
                       return backend.Copy(box, source, box_out);
                     });
  }
  return ForEachTransfer(range, out, [&](const Transfer& transfer, std::span<std::byte> part) {
    return backend.Apply(transfer, source, part);
  });
}

absl::Status Plan::ForEachTransfer(ElementRange range, std::span<std::byte> out,
                                   TransferVisitor visit) const {
  if (!is_plain_) return ForEachTransferOf(*view_, outline().swap_bytes, range, out, visit);
  return CopyBoxes(*copy(), range, out, [&](const StridedCopy& box, std::span<std::byte> box_out) {
    return visit(Transfer::Of(box), box_out);
  });
}

std::string Plan::ToString() const {
  if (progression() != nullptr) return result_.ToString() + " from a range";
  return absl::StrFormat("%s from %s%s", result_.ToString(), is_plain_ ? "" : "a view over about ",
                         outline().ToString());
}

}  // namespace tensorslice
