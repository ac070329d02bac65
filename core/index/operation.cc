#include "tensorslice/operation.h"

#include "tensorslice/internal/overloaded.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {

absl::StatusOr<Selection> Resolve(const SliceOperation& slice, const Shape& shape) {
  return std::visit(Overloaded{[&](const Index& index) { return Resolve(index, shape); },
                               [&](const auto& dialect) -> absl::StatusOr<Selection> {
                                 TS_ASSIGN_OR_RETURN(const Index index, ToIndex(dialect, shape));
                                 return Resolve(index, shape);
                               }},
                    slice);
}

absl::StatusOr<TensorSpec> Validate(const SliceOperation& slice, const TensorSpec& source) {
  TS_ASSIGN_OR_RETURN(const Selection selection, Resolve(slice, source.shape()));
  return TensorSpec::Make(source.type(), selection.ResultShape());
}

absl::StatusOr<TensorSpec> Validate(const Range& range) {
  TS_ASSIGN_OR_RETURN(const Progression progression, Resolve(range));
  return TensorSpec::Make(progression.type, {progression.count});
}

}  // namespace tensorslice
