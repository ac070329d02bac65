#include "tensorslice/plan.h"

#include "tensorslice/error.h"
#include "tensorslice/internal/boxes.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {

absl::StatusOr<Plan> Plan::Make(const SliceOperation& slice, const Layout& source) {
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
  if (copy() == nullptr) return backend.Fill(std::get<Progression>(work_), range, out);

  return CopyBoxes(*copy(), range, out, [&](const StridedCopy& box, std::span<std::byte> box_out) {
    return backend.Copy(box, source, box_out);
  });
}

std::string Plan::ToString() const {
  return absl::StrFormat("%s from %s", result_.ToString(),
                         copy() != nullptr ? copy()->ToString() : "a range");
}

}  // namespace tensorslice
