#include "tensorslice/operation.h"

#include <utility>

#include "tensorslice/internal/status_macros.h"

namespace tensorslice {

absl::StatusOr<Steps> ToSteps(const SliceOperation& slice, const Steps& steps, const Shape& shape) {
  TS_ASSIGN_OR_RETURN(Index index, ToIndex(slice, shape));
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

absl::StatusOr<TensorSpec> Validate(const SliceOperation& slice, const TensorSpec& source) {
  View view{.result = source};
  TS_RETURN_IF_ERROR(view.Build(slice, {}, Layout{source}.ByteStrides()));
  return std::move(view.result);
}

absl::StatusOr<TensorSpec> Validate(const Range& range) {
  TS_ASSIGN_OR_RETURN(const Progression progression, Resolve(range));
  return TensorSpec::Make(progression.type, {progression.count});
}

}  // namespace tensorslice
