#include "tensorslice/steps.h"

#include <algorithm>
#include <cstdlib>

#include "tensorslice/internal/overloaded.h"

namespace tensorslice {

IndexStep IndexStep::Of(Index index) {
  const Overloaded convert{
      [](IndexList& list) -> ViewTerm { return IndexArray{{std::ssize(list)}, std::move(list)}; },
      [](auto& basic) -> ViewTerm { return basic; }};
  IndexStep step;
  step.terms.reserve(index.size());
  for (IndexTerm& term : index) step.terms.push_back(std::visit(convert, term));
  return step;
}

bool IndexStep::IsPlain() const {
  bool has_list = false;
  return std::ranges::all_of(terms, [&](const ViewTerm& term) {
    const auto* array = std::get_if<IndexArray>(&term);
    if (array == nullptr) return !std::holds_alternative<IndexMask>(term);
    return !std::exchange(has_list, true) && mode == IndexMode::kNumpy &&
           array->shape == Shape{std::ssize(array->positions)} &&
           array->shape[0] <= kMaxListEntries;
  });
}

Index IndexStep::ToIndex() && {
  const Overloaded convert{
      [](IndexArray& array) -> IndexTerm { return std::move(array.positions); },
      [](IndexMask&) -> IndexTerm { std::abort(); },
      [](auto& basic) -> IndexTerm { return basic; }};
  Index index;
  index.reserve(terms.size());
  for (ViewTerm& term : terms) index.push_back(std::visit(convert, term));
  return index;
}

}  // namespace tensorslice
