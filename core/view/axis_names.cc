// Follows the names of a source's dimensions through a chain, as far as its summary.
#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "tensorslice/operation.h"

namespace tensorslice {
namespace {

using Names = std::vector<std::string>;

template <typename Term>
int64_t CountOf(const IndexStep& step) {
  return std::ranges::count_if(
      step.terms, [](const ViewTerm& term) { return std::holds_alternative<Term>(term); });
}

// These return the names after a valid step, or none if they are lost.
Names NamesAfterIndex(const IndexStep& step, const Names& names) {
  const auto is_list = [](const ViewTerm& term) {
    const auto* array = std::get_if<IndexArray>(&term);
    const auto* mask = std::get_if<IndexMask>(&term);
    return (array != nullptr && array->shape.size() == 1) ||
           (mask != nullptr && mask->shape.size() == 1);
  };
  const int64_t arrays = CountOf<IndexArray>(step) + CountOf<IndexMask>(step);
  const bool stay_in_place =
      arrays == 0 || step.mode == IndexMode::kOuter ||
      (step.mode == IndexMode::kNumpy && arrays + CountOf<int64_t>(step) == 1);
  if (!stay_in_place || std::ranges::count_if(step.terms, is_list) != arrays) return {};
  const int64_t untouched =
      std::ssize(names) - arrays - CountOf<int64_t>(step) - CountOf<Slice>(step);
  Names after;
  auto next = names.begin();
  for (const ViewTerm& term : step.terms) {
    if (std::holds_alternative<NewAxis>(term)) {
      after.emplace_back();
      continue;
    }
    const int64_t axes = std::holds_alternative<Ellipsis>(term) ? untouched : 1;
    if (!std::holds_alternative<int64_t>(term)) after.insert(after.end(), next, next + axes);
    next += axes;
  }
  after.insert(after.end(), next, names.end());
  return after;
}

Names NamesAfter(const Step& step, Names names) {
  if (const auto* index = std::get_if<IndexStep>(&step)) return NamesAfterIndex(*index, names);
  if (const auto* order = std::get_if<TransposeStep>(&step)) {
    Names after(names.rbegin(), names.rend());
    for (size_t axis = 0; const int64_t old_axis : order->axes)
      after[axis++] = names[old_axis < 0 ? old_axis + std::ssize(names) : old_axis];
    return after;
  }
  if (std::holds_alternative<WindowsStep>(step)) names.emplace(names.begin());
  return std::holds_alternative<ReshapeStep>(step) ? Names() : names;
}

absl::StatusOr<int64_t> PositionOf(const std::string& name, const Names& names) {
  const int64_t count = name.empty() ? 0 : std::ranges::count(names, name);
  if (count == 1) return std::ranges::find(names, name) - names.begin();
  Names known;
  for (const std::string& each : names) {
    if (!each.empty()) known.push_back(Quote(each));
  }
  return Error(ErrorReason::kInvalidIndex, "%s named %s; %s",
               count == 0 ? "no axis is" : "several axes are", Quote(name),
               known.empty() || count > 1 ? "give the axis's position"
                                          : "the names are " + absl::StrJoin(known, ", "));
}

}  // namespace

bool NamesAnAxis(const Steps& steps) {
  return std::ranges::any_of(steps, [](const Step& step) {
    const auto* reduce = std::get_if<ReduceStep>(&step);
    return reduce != nullptr && reduce->axes &&
           std::ranges::any_of(*reduce->axes, [](const Axis& axis) { return axis.index() != 0; });
  });
}

absl::StatusOr<Steps> WithNumberedAxes(Steps steps, const TensorSpec& source, Names names,
                                       ReserveBytes reserve) {
  // With strides of 0 and no casts, a view only works out shapes.
  TS_ASSIGN_OR_RETURN(View view, View::Make({}, source, PerAxis<int64_t>(source.rank())));
  for (Step& step : steps) {
    names.resize(view.result.rank());
    if (auto* reduce = std::get_if<ReduceStep>(&step); reduce != nullptr && reduce->axes) {
      for (Axis& axis : *reduce->axes) {
        const auto* name = std::get_if<std::string>(&axis);
        if (name == nullptr) continue;
        TS_ASSIGN_OR_RETURN(axis, PositionOf(*name, names));
      }
    }
    if (std::holds_alternative<CastStep>(step)) continue;
    // Planning the chain explains a step that fails.
    if (IsSummary(step) || !view.Apply(step, reserve).ok()) break;
    names = NamesAfter(step, std::move(names));
  }
  return steps;
}

}  // namespace tensorslice
