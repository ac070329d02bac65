// Makes pages of the names that a walk finds. A name that several files claim, or whose file has a
// fault, is looked up, so that a listing always says what a fetch would.
#include <algorithm>

#include "listing_walk.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr size_t kMaxPageSize = 1000;
constexpr size_t kMaxPageSizeOfNames = 10'000;
// A page ends early once it is about this large, which keeps its message far below 4 MiB.
constexpr size_t kMaxPageBytes = size_t{1} << 20U;

// Whether the error is the server's, and no fault of a file.
bool EndsListing(const absl::Status& error) {
  const ErrorReason reason = DetailsOf(error).reason;
  return reason == ErrorReason::kOutOfResources || reason == ErrorReason::kOverloaded ||
         absl::IsCancelled(error);
}

// Whether only a look-up can tell what a fetch of the name would give.
bool NeedsLookup(const ListQuery& query, const std::string& name, const ListedName& found) {
  if (!CheckName(name).ok()) return found.problem.ok();
  return !found.is_folder && found.problem.ok() &&
         (found.file_count > 1 || found.has_fault || !(query.names_only || found.info));
}

absl::Status LookUp(const Catalog& catalog, const std::string& name, ListedName& found) {
  TS_ASSIGN_OR_RETURN(const FoundTensor tensor, catalog.Find(name));
  found.info = tensor.Describe(name);
  const std::string& winner = tensor.array.file->description().path;
  if (found.file_count > 1 && !winner.starts_with(found.second_rank_path)) {
    found.conflict =
        Error(ErrorReason::kNameConflict,
              "%s has this name too, and gives way to %s; its whole name still leads to it",
              Quote(found.second_rank_path), Quote(winner));
  }
  return absl::OkStatus();
}

// Returns about how much this adds to the listing's message.
size_t AddToListing(const ListQuery& query, const std::string& name, ListedName& found,
                    Listing& listing) {
  constexpr size_t kNameOverheadBytes = 4;
  constexpr size_t kItemOverheadBytes = 512;  // For shape, version and framing.
  const bool is_valid = CheckName(name).ok();
  if (is_valid && (found.is_folder || (found.problem.ok() && query.names_only))) {
    (found.is_folder ? listing.folders : listing.names).push_back(name);
    return name.size() + kNameOverheadBytes;
  }
  size_t bytes = name.size() + found.problem.message().size() + kItemOverheadBytes;
  if (found.problem.ok()) {
    const TensorInfo& info = listing.tensors.emplace_back(*std::move(found.info));
    bytes += (info.attributes ? info.attributes->size() : 0) + info.attribute_types.size();
    for (const auto* names : {&info.dimension_names, &info.netcdf_dimension_names}) {
      for (const std::string& dimension : *names) bytes += dimension.size();
    }
    bytes += info.missing_value.size();
  } else if (DetailsOf(found.problem).reason != ErrorReason::kNotFound) {
    listing.problems.push_back({is_valid ? name : Escape(name, kMaxNameBytes), found.problem});
  }
  return bytes;
}

}  // namespace

absl::StatusOr<Matches> Catalog::Match(const MatchQuery& query, const Workers& waiters) const {
  FolderMatch match(query);
  ListQuery page{.prefix = query.folder, .shallow = true, .names_only = true};
  const Workers alone;
  for (bool has_more = true; has_more && !match.is_full();) {
    TS_ASSIGN_OR_RETURN(const PageNames::Names names,
                        WalkForNames(*this, page, kMaxPageSizeOfNames, Skipped::kLeaveOut,
                                     mount_.is_far() ? waiters : alone, &match));
    for (const auto& [name, found] : names) {
      if (!found.problem.ok() && !IsLasting(found.problem)) return found.problem;
      match.TakeListed(name, found.problem);
    }
    has_more = names.size() == kMaxPageSizeOfNames;
    if (has_more) page.page_token = names.rbegin()->first;
  }
  return std::move(match).Finish();
}

// A listing that finds a file unlike what the mount has said has taught the mount better.
absl::StatusOr<Listing> Catalog::List(const ListQuery& query, Skipped skipped,
                                      const Workers& waiters) const {
  const auto is_outdated = [](const absl::Status& error) {
    return DetailsOf(error).reason == ErrorReason::kSourceChanged;
  };
  absl::StatusOr<Listing> page = ListOnce(query, skipped, waiters);
  if (page.ok() ? std::ranges::none_of(page->problems, is_outdated, &StoreProblem::error)
                : !is_outdated(page.status()))
    return page;
  return ListOnce(query, skipped, waiters);
}

absl::StatusOr<Listing> Catalog::ListOnce(const ListQuery& query, Skipped skipped,
                                          const Workers& waiters) const {
  const size_t most = query.names_only ? kMaxPageSizeOfNames : kMaxPageSize;
  const size_t page_size = query.page_size == 0 ? most : std::min<size_t>(query.page_size, most);
  const Workers alone;
  const Workers& workers = mount_.is_far() ? waiters : alone;
  // One more than fits shows whether there is a next page.
  TS_ASSIGN_OR_RETURN(PageNames::Names names,
                      WalkForNames(*this, query, page_size + 1, skipped, workers));
  const bool has_more = names.size() > page_size;
  if (has_more) names.erase(std::prev(names.end()));

  std::vector<PageNames::Names::value_type*> unsure;
  for (auto& item : names) {
    if (NeedsLookup(query, item.first, item.second)) unsure.push_back(&item);
  }
  const auto outcomes = RunTogether(workers, unsure.size(), [&](size_t i) {
    return LookUp(*this, unsure[i]->first, unsure[i]->second);
  });
  for (size_t i = 0; i < unsure.size(); ++i) unsure[i]->second.problem = outcomes[i];

  Listing listing;
  size_t bytes = 0;
  for (auto& [name, found] : names) {
    if (EndsListing(found.problem)) return found.problem;
    bytes += AddToListing(query, name, found, listing);
    if (skipped == Skipped::kInclude && !found.conflict.ok()) {
      listing.problems.push_back({name, found.conflict});
      bytes += name.size() + found.conflict.message().size();
    }
    const bool is_last = &name == &names.rbegin()->first;
    if (is_last ? has_more : bytes >= kMaxPageBytes) {
      listing.next_page_token = name;
      break;
    }
  }
  return listing;
}

}  // namespace tensorslice::server
