#include "tensorslice/summary.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "axis_groups.h"
#include "remap.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice {
namespace {

absl::Status CheckStatistic(Statistic statistic, bool skips_nan, const View& view) {
  if (view.summary != nullptr)
    return Error(ErrorReason::kInvalidIndex, "a chain may have only one summary");
  using enum Statistic;
  const DataType type = view.result.type();
  const bool is_order = statistic == kMin || statistic == kMax;
  const bool is_total = statistic == kSum || statistic == kMean;
  if (skips_nan && (statistic == kCount || statistic == kMode))
    return Error(ErrorReason::kInvalidIndex, "there is no %s", NameOf(statistic, skips_nan));
  if (IsReal(type) || type == DataType::kBool ||
      (IsTime(type) && (is_order || statistic == kCount)) ||
      (TraitsOf(type).kind == TypeKind::kComplex && (is_total || statistic == kCount)))
    return absl::OkStatus();
  return Error(ErrorReason::kUnsupportedType, "%s has no %s", view.result.TypeName(),
               NameOf(statistic, skips_nan));
}

DataType ResultTypeOf(Statistic statistic, DataType type) {
  if (statistic == Statistic::kCount) return DataType::kInt64;
  const bool is_whole = IsInteger(type) || type == DataType::kBool;
  if (!is_whole || statistic == Statistic::kMin || statistic == Statistic::kMax) return type;
  if (statistic != Statistic::kSum) return DataType::kFloat64;
  return TraitsOf(type).kind == TypeKind::kUnsigned ? DataType::kUint64 : DataType::kInt64;
}

// Returns a flag for each axis.
absl::StatusOr<PerAxis<bool>> ReducedAxes(const ReduceStep& step, int rank) {
  PerAxis<bool> reduced(rank, !step.axes);
  for (const Axis& axis : step.axes.value_or(std::vector<Axis>())) {
    if (const auto* name = std::get_if<std::string>(&axis))
      return Error(ErrorReason::kInvalidIndex, "no axis is named %s", Quote(*name));
    const int64_t given = std::get<int64_t>(axis);
    if (given < -rank || given >= rank)
      return Error(ErrorReason::kInvalidIndex, "axis %d is out of range for rank %d", given, rank);
    const int64_t position = given < 0 ? given + rank : given;
    if (std::exchange(reduced[position], true))
      return Error(ErrorReason::kInvalidIndex, "%s got axis %d twice",
                   NameOf(step.statistic, step.skips_nan), position);
  }
  return reduced;
}

// Sets the summary's input_steps and is_input_linear. Returns whether each axis has loops of its
// own, so that transposing needs no table.
bool MeasureInput(Summary& summary) {
  View input = summary.input;
  const Shape& shape = input.result.shape();
  summary.input_steps.assign(shape.size(), 0);
  summary.is_input_linear = input.fill == 0;
  bool are_apart = true;
  for (const AxisGroup& group : TakeAxisGroups(input)) {
    if (group.loops.empty() || input.result.element_count() == 0) continue;
    summary.is_input_linear &= group.IsLinear();
    are_apart &= group.end_axis == group.first_axis + 1;
    int64_t step = std::ranges::max(group.loops.back().segments, {}, &Segment::count).step;
    for (int axis = group.end_axis; axis-- > group.first_axis;) {
      summary.input_steps[axis] = step;
      step = CheckedMultiply(step, shape[axis]).value_or(0);
    }
  }
  return are_apart;
}

// Makes `view` the input of `summary`, whose window and shape are set, and then a view of all of
// the results, with the axes `shape`.
absl::Status Summarize(View& view, Summary summary, Shape shape, ReserveBytes reserve) {
  TS_RETURN_IF_ERROR(reserve(sizeof(Summary)));
  TS_ASSIGN_OR_RETURN(const TensorSpec result, TensorSpec::Make(summary.type, std::move(shape)));
  View results{.result = result,
               .types = {NumberTypeOf(summary.type)},
               .decoding = view.applied_decoding == nullptr ? view.decoding : nullptr};
  summary.input = std::move(view);
  const size_t rank = summary.shape.size();
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (MeasureInput(summary)) {
    std::ranges::sort(order, std::greater(), [&](int64_t axis) {
      const int64_t step = summary.input_steps[axis];
      return std::pair(step == 0 ? INT64_MAX : std::abs(step), -axis);
    });
  }
  if (!std::ranges::is_sorted(order))
    TS_RETURN_IF_ERROR(summary.input.Apply(TransposeStep{order}, reserve));
  for (Shape* values : {&summary.input_steps, &summary.window, &summary.shape}) {
    const Shape unsorted = *values;
    for (size_t axis = 0; axis < rank; ++axis) (*values)[axis] = unsorted[order[axis]];
  }

  summary.pitches.resize(rank);
  results.loops.resize(result.element_count() > 0 ? rank : 0);
  for (int64_t pitch = 1, axis = std::ssize(results.loops); axis-- > 0;) {
    const int64_t length = summary.shape[axis];
    results.loops[order[axis]] = PlainLoop(length, summary.pitches[axis] = pitch);
    if (length > INT64_MAX / 4 / pitch)
      return Error(ErrorReason::kLimitExceeded, "a summary of %s is too large", result.ToString());
    pitch *= length > 1 ? 2 * length : 1;
  }
  const auto units = std::ranges::remove(results.loops, 1, &Loop::count);
  results.loops.erase(units.begin(), units.end());
  results.summary = std::make_shared<const Summary>(std::move(summary));
  view = std::move(results);
  return absl::OkStatus();
}

}  // namespace

PerAxis<int64_t> Summary::CoordinatesOf(int64_t address) const {
  PerAxis<int64_t> coordinates(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    coordinates[axis] = address / pitches[axis];
    address %= pitches[axis];
  }
  return coordinates;
}

int64_t Summary::ResultCount() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t Summary::InputElementsOf(int64_t results) const {
  int64_t elements = results;
  for (const int64_t side : window) elements = CheckedMultiply(elements, side).value_or(INT64_MAX);
  return std::min(elements, input.result.element_count());
}

absl::Status ApplyReduce(View& view, const ReduceStep& step, ReserveBytes reserve) {
  using enum Statistic;
  const Statistic statistic = step.statistic;
  const std::string name = NameOf(statistic, step.skips_nan);
  const bool is_order = statistic == kMin || statistic == kMax;
  if (statistic == kMode) return Error(ErrorReason::kInvalidIndex, "only coarsen takes the mode");
  if (step.ddof != 0 && ((statistic != kStd && statistic != kVar) || !std::isfinite(step.ddof)))
    return Error(ErrorReason::kInvalidIndex, "%s cannot take ddof=%g", name, step.ddof);
  if (step.type && (is_order || statistic == kCount))
    return Error(ErrorReason::kInvalidIndex, "%s takes no dtype", name);
  if (step.type && (statistic == kStd || statistic == kVar) &&
      TraitsOf(*step.type).kind != TypeKind::kFloat)
    return Error(ErrorReason::kUnsupportedType, "%s takes only a float as its dtype", name);
  // Every total of real numbers is as good as one in float64 already.
  const bool only_widens = step.type == DataType::kFloat64 && IsReal(view.result.type());
  if (step.type && !only_widens) TS_RETURN_IF_ERROR(view.Apply(CastStep{*step.type}));
  TS_RETURN_IF_ERROR(CheckStatistic(statistic, step.skips_nan, view));
  TS_ASSIGN_OR_RETURN(PerAxis<bool> reduced, ReducedAxes(step, view.result.rank()));

  Shape shape;
  for (int axis = 0; axis < view.result.rank(); ++axis) {
    const int64_t length = view.result.shape()[axis];
    if (reduced[axis] && length == 0 && is_order)
      return Error(ErrorReason::kInvalidShape, "axis %d is empty, so it has no %s", axis, name);
    if (!reduced[axis] || step.keepdims) shape.push_back(reduced[axis] ? 1 : length);
  }
  // A summary of everything goes by the loops, which undoes any reshape.
  if (std::ranges::count(reduced, false) == 0 && view.result.element_count() > 0 &&
      view.loops.size() <= kMaxRank) {
    Shape counts;
    for (const Loop& loop : view.loops) counts.push_back(loop.count());
    reduced.assign(counts.size(), true);
    TS_RETURN_IF_ERROR(Reshape(view, std::move(counts)));
  }
  Summary summary{
      .input = {.result = view.result},
      .statistic = statistic,
      .skips_nan = step.skips_nan,
      .ddof = step.ddof,
      .type = only_widens ? DataType::kFloat64 : ResultTypeOf(statistic, view.result.type())};
  for (int axis = 0; const int64_t length : view.result.shape()) {
    summary.window.push_back(reduced[axis] ? length : 1);
    summary.shape.push_back(reduced[axis++] ? 1 : length);
  }
  TS_RETURN_IF_ERROR(Summarize(view, std::move(summary), std::move(shape), reserve));
  return step.type ? view.Apply(CastStep{*step.type}) : absl::OkStatus();
}

absl::Status ApplyCoarsen(View& view, const CoarsenStep& step, ReserveBytes reserve) {
  using enum Statistic;
  const Statistic statistic = step.statistic;
  if (statistic != kMean && statistic != kMin && statistic != kMax && statistic != kMode)
    return Error(ErrorReason::kInvalidIndex, "coarsen takes mean, min, max or mode, not %s",
                 NameOf(statistic));
  TS_RETURN_IF_ERROR(CheckStatistic(statistic, step.skips_nan, view));
  const size_t rank = view.result.rank();
  if (step.factors.size() != 1 && step.factors.size() != rank)
    return Error(ErrorReason::kInvalidShape, "coarsen got %d factors for a tensor of rank %d",
                 step.factors.size(), rank);
  Summary summary{.input = {.result = view.result},
                  .statistic = statistic,
                  .skips_nan = step.skips_nan,
                  .type = view.result.type()};
  for (size_t axis = 0; const int64_t length : view.result.shape()) {
    const int64_t factor = step.factors[axis++ % step.factors.size()];
    if (factor < 1)
      return Error(ErrorReason::kInvalidShape, "a factor must be at least 1, not %d", factor);
    summary.window.push_back(std::min(factor, std::max<int64_t>(length, 1)));
    summary.shape.push_back(length == 0 ? 0 : (length - 1) / factor + 1);
  }
  if (statistic == kMode && summary.InputElementsOf(1) > kMaxElementsOfAMode)
    return Error(ErrorReason::kLimitExceeded, "a mode may be of at most %d elements, not %d",
                 kMaxElementsOfAMode, summary.InputElementsOf(1));
  Shape shape = summary.shape;
  return Summarize(view, std::move(summary), std::move(shape), reserve);
}

}  // namespace tensorslice
