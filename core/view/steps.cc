#include "tensorslice/steps.h"

#include <array>
#include <cstdlib>
#include <utility>

#include "tensorslice/internal/overloaded.h"

namespace tensorslice {

std::string NameOf(Statistic statistic, bool skips_nan) {
  constexpr std::array kNames = {"sum", "mean", "min", "max", "std", "var", "count", "mode"};
  return std::string(skips_nan ? "nan" : "") + kNames[static_cast<size_t>(statistic)];
}

IndexStep IndexStep::Of(Index index) {
  const Overloaded convert{
      [](IndexList& list) -> ViewTerm { return IndexArray{{std::ssize(list)}, std::move(list)}; },
      [](auto& basic) -> ViewTerm { return basic; }};
  IndexStep step;
  step.terms.reserve(index.size());
  for (IndexTerm& term : index) step.terms.push_back(std::visit(convert, term));
  return step;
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
