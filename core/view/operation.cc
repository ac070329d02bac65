#include "tensorslice/operation.h"

#include <algorithm>
#include <utility>

#include "tensorslice/internal/overloaded.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {

Operation Operation::Of(Steps steps, int64_t source) {
  auto* first = steps.empty() ? nullptr : std::get_if<IndexStep>(&steps.front());
  if (first == nullptr || !first->IsPlain()) return {Index(), source, std::move(steps)};
  Index index = std::move(*first).ToIndex();
  steps.erase(steps.begin());
  return {std::move(index), source, std::move(steps)};
}

bool IsSelection(const SliceOperation& slice) {
  const auto* index = std::get_if<Index>(&slice);
  const auto is_list = [](const IndexTerm& term) {
    return std::holds_alternative<IndexList>(term);
  };
  return index == nullptr || std::ranges::count_if(*index, is_list) < 2;
}

absl::StatusOr<Steps> ToSteps(const SliceOperation& slice, const Steps& steps, const Shape& shape) {
  const Overloaded to_index{[](const Index& index) -> absl::StatusOr<Index> { return index; },
                            [&](const auto& dialect) { return ToIndex(dialect, shape); }};
  TS_ASSIGN_OR_RETURN(Index index, std::visit(to_index, slice));
  Steps chain;
  chain.reserve(steps.size() + 1);
  if (!index.empty()) chain.emplace_back(IndexStep::Of(std::move(index)));
  chain.insert(chain.end(), steps.begin(), steps.end());
  return chain;
}

absl::StatusOr<TensorSpec> ValidateSteps(const Steps& steps, const TensorSpec& source) {
  TS_ASSIGN_OR_RETURN(View view, View::Make(steps, source, Layout{source}.ByteStrides()));
  return std::move(view.result);
}

absl::StatusOr<Selection> Resolve(const SliceOperation& slice, const Shape& shape) {
  return std::visit(Overloaded{[&](const Index& index) { return Resolve(index, shape); },
                               [&](const auto& dialect) -> absl::StatusOr<Selection> {
                                 TS_ASSIGN_OR_RETURN(const Index index, ToIndex(dialect, shape));
                                 return Resolve(index, shape);
                               }},
                    slice);
}

absl::StatusOr<TensorSpec> Validate(const SliceOperation& slice, const TensorSpec& source) {
  if (!IsSelection(slice)) return ValidateSteps({IndexStep::Of(std::get<Index>(slice))}, source);
  TS_ASSIGN_OR_RETURN(const Selection selection, Resolve(slice, source.shape()));
  return TensorSpec::Make(source.type(), selection.ResultShape());
}

absl::StatusOr<TensorSpec> Validate(const Range& range) {
  TS_ASSIGN_OR_RETURN(const Progression progression, Resolve(range));
  return TensorSpec::Make(progression.type, {progression.count});
}

}  // namespace tensorslice
