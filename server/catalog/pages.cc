#include "catalog/pages.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <utility>
#include <vector>

namespace tensorslice::server {
namespace {

template <typename Item, typename Name>
void MergeSorted(std::vector<Item>& items, std::vector<Item>& others, Name name) {
  std::ranges::move(others, std::back_inserter(items));
  std::ranges::sort(items, {}, name);
}

}  // namespace

void ForEachName(Listing& page, absl::FunctionRef<void(std::string&)> visit) {
  for (TensorInfo& info : page.tensors) visit(info.name);
  for (StoreProblem& problem : page.problems) visit(problem.name);
  for (auto* names : {&page.folders, &page.names}) std::ranges::for_each(*names, visit);
}

void EraseNames(Listing& page, absl::FunctionRef<bool(const std::string&)> is_unwanted) {
  std::erase_if(page.tensors, [&](const TensorInfo& info) { return is_unwanted(info.name); });
  std::erase_if(page.problems,
                [&](const StoreProblem& problem) { return is_unwanted(problem.name); });
  for (auto* names : {&page.folders, &page.names}) std::erase_if(*names, is_unwanted);
}

bool IsEmpty(const Listing& page) {
  return page.tensors.empty() && page.problems.empty() && page.folders.empty() &&
         page.names.empty();
}

void MergePages(Listing& page, Listing other, int64_t page_size) {
  MergeSorted(page.tensors, other.tensors, &TensorInfo::name);
  MergeSorted(page.problems, other.problems, &StoreProblem::name);
  MergeSorted(page.folders, other.folders, std::identity());
  MergeSorted(page.names, other.names, std::identity());
  std::string& last = page.next_page_token;
  const auto end_by = [&last](const std::string& name) {
    if (!name.empty() && (last.empty() || name < last)) last = name;
  };
  end_by(other.next_page_token);
  std::vector<std::string> names;
  ForEachName(page, [&](const std::string& name) { names.push_back(name); });
  std::ranges::sort(names);
  if (page_size > 0 && std::ssize(names) > page_size) end_by(names[page_size - 1]);
  if (!last.empty()) EraseNames(page, [&](const std::string& name) { return name > last; });
}

}  // namespace tensorslice::server
