#include "tensorslice/view.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "remap.h"
#include "tensorslice/cast.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/overloaded.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {
namespace {

using enum ErrorReason;

absl::Status ApplyTranspose(View& view, const TransposeStep& step, ReserveBytes reserve) {
  const int rank = view.result.rank();
  Shape shape(rank);
  PerAxis<AxisMap> maps(rank);
  if (!step.axes.empty() && std::ssize(step.axes) != rank)
    return Error(kInvalidIndex, "transpose got %d axes for a tensor of rank %d", step.axes.size(),
                 rank);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t given = step.axes.empty() ? rank - 1 - axis : step.axes[axis];
    if (given < -rank || given >= rank)
      return Error(kInvalidIndex, "axis %d is out of range for rank %d", given, rank);
    const int64_t old_axis = given < 0 ? given + rank : given;
    if (std::exchange(maps[old_axis].axis, axis) != AxisMap::kNone)
      return Error(kInvalidIndex, "transpose got axis %d twice", old_axis);
    shape[axis] = view.result.shape()[old_axis];
  }
  return Remap(view, std::move(shape), maps, reserve);
}

absl::Status ApplyReshape(View& view, const ReshapeStep& step) {
  const int64_t elements = view.result.element_count();
  Shape shape(step.shape.begin(), step.shape.end());
  auto* const unknown = std::ranges::find(shape, -1);
  if (unknown != shape.end()) *unknown = 1;
  if (std::ranges::count(shape, -1) > 0)
    return Error(kInvalidShape, "reshape can work out only one length");
  TS_ASSIGN_OR_RETURN(const TensorSpec known, TensorSpec::Make(view.result.type(), shape));
  const int64_t count = known.element_count();
  if (unknown == shape.end() ? count != elements : count == 0 || elements % count != 0) {
    return Error(kInvalidShape, "cannot reshape %s, which has %d elements, to %s",
                 FormatShape(view.result.shape()), elements, FormatShape(step.shape));
  }
  if (unknown != shape.end()) *unknown = elements / count;
  return Reshape(view, std::move(shape));
}

// Returns the number of a fill with that value, which wins over all that came before it.
int AddFill(View& view, const Scalar& value) {
  Element element{};
  const auto cast = [&](DataType type, auto number) {
    Cast(type, view.result.type(), std::as_bytes(std::span(&number, 1)), element.data());
  };
  std::visit(Overloaded{[&](int64_t number) { cast(DataType::kInt64, number); },
                        [&](uint64_t number) { cast(DataType::kUint64, number); },
                        [&](double number) { cast(DataType::kFloat64, number); }},
             value);
  if (view.fills.empty() || view.fills.back() != element) view.fills.push_back(element);
  return static_cast<int>(view.fills.size());
}

absl::Status ApplyPad(View& view, const PadStep& step, ReserveBytes reserve) {
  const size_t rank = view.result.rank();
  const bool is_constant = step.mode == PadMode::kConstant;
  if (step.widths.size() != 1 && step.widths.size() != rank)
    return Error(kInvalidShape, "pad got widths for %d axes, and the tensor has %d",
                 step.widths.size(), rank);
  if (step.values.size() > 1 && step.values.size() != rank)
    return Error(kInvalidShape, "pad got values for %d axes, and the tensor has %d",
                 step.values.size(), rank);
  if (!is_constant && !step.values.empty())
    return Error(kInvalidIndex, "only the mode 'constant' takes constant_values");
  if (TraitsOf(view.result.type()).kind == TypeKind::kPacked && !step.values.empty())
    return Error(kUnsupportedType,
                 "4-bit floats come in pairs, so they are padded only with zeros");
  Shape shape = view.result.shape();
  PerAxis<AxisMap> maps(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto [before, after] = step.widths[axis % step.widths.size()];
    maps[axis].axis = static_cast<int>(axis);
    if (before < 0 || after < 0)
      return Error(kInvalidShape, "the widths of axis %d cannot be negative", axis);
    if (before == 0 && after == 0) continue;
    if (shape[axis] == 0 && !is_constant)
      return Error(kInvalidShape, "axis %d is empty, so only the mode 'constant' can pad it", axis);
    const std::optional<int64_t> length =
        CheckedAdd(before, after) ? CheckedAdd(before + after, shape[axis]) : std::nullopt;
    if (!length)
      return Error(kLimitExceeded, "padded, axis %d would be longer than 2^63 - 1", axis);
    shape[axis] = *length;
    Padding& padding = maps[axis].padding.emplace(Padding{step.mode, before});
    if (!is_constant) continue;
    const auto values =
        step.values.empty() ? std::pair<Scalar, Scalar>() : step.values[axis % step.values.size()];
    padding.fill_before = AddFill(view, values.first);
    padding.fill_after = AddFill(view, values.second);
  }
  return Remap(view, std::move(shape), maps, reserve);
}

absl::Status ApplyCast(View& view, const CastStep& step) {
  const DataType from = view.result.type();
  if (step.type == from) return absl::OkStatus();
  TS_RETURN_IF_ERROR(CheckCast(from, step.type));
  TS_ASSIGN_OR_RETURN(view.result, TensorSpec::Make(step.type, view.result.shape()));
  if (view.types.back() != NumberTypeOf(step.type)) view.types.push_back(NumberTypeOf(step.type));
  for (Element& fill : view.fills) {
    const Element old = std::exchange(fill, {});
    Cast(from, step.type, std::span(old).first(ByteWidth(from)), fill.data());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<View> View::Make(const Steps& steps, const TensorSpec& source,
                                const PerAxis<int64_t>& strides, ReserveBytes reserve) {
  if (steps.size() > kMaxSteps)
    return Error(kLimitExceeded, "a view may have at most %d steps, not %d", kMaxSteps,
                 steps.size());
  View view{.result = source, .types = {NumberTypeOf(source.type())}};
  view.loops.reserve(source.rank());
  for (int axis = 0; axis < source.rank() && source.element_count() > 0; ++axis) {
    if (source.shape()[axis] > 1)
      view.loops.push_back(PlainLoop(source.shape()[axis], strides[axis]));
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    const absl::Status status = view.Apply(steps[i], reserve);
    if (!status.ok())
      return steps.size() == 1 ? status : WithContext(status, absl::StrFormat("step %d", i));
  }
  return view;
}

absl::Status View::Apply(const Step& step, ReserveBytes reserve) {
  return std::visit(
      Overloaded{[&](const IndexStep& index) { return ApplyIndex(*this, index, reserve); },
                 [&](const TransposeStep& order) { return ApplyTranspose(*this, order, reserve); },
                 [&](const ReshapeStep& reshape) { return ApplyReshape(*this, reshape); },
                 [&](const PadStep& pad) { return ApplyPad(*this, pad, reserve); },
                 [&](const CastStep& cast) { return ApplyCast(*this, cast); },
                 [&](const WindowsStep& windows) { return ApplyWindows(*this, windows, reserve); }},
      step);
}

}  // namespace tensorslice
