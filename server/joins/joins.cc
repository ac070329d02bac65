#include "joins/joins.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "catalog/pages.h"
#include "concatenation.h"
#include "glob.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

// If none of so many first matches is a tensor, a glob is taken to match groups.
constexpr size_t kMatchesThatTell = 16;

struct CachedJoin {
  Concat definition;
  std::unique_ptr<const Concatenation> join;
};

bool IsWithin(std::string_view name, std::string_view top) {
  return name.starts_with(top) && (name.size() == top.size() || name[top.size()] == '/');
}

// Whether a listing of `prefix` may have `top`, or a name below it.
bool MayList(std::string_view prefix, std::string_view top) {
  return top.starts_with(prefix) || IsWithin(prefix, top);
}

}  // namespace

// One call's use of one join, which has the name `top`. All of a listing sees the same members.
class Joins::Visit {
 public:
  Visit(const Joins& joins, const Concat& definition, std::string top, const Workers& waiters)
      : joins_(joins),
        definition_(definition),
        top_(std::move(top)),
        waiters_(waiters),
        ticket_(joins.caches_.admission->Issue(Admission::Holder::kCache)) {}

  static Visit Of(const Joins& joins, const Stored& name, const Workers& waiters) {
    return {joins, *joins.DefinitionOf(name),
            name.join ? name.join->name : name.name.substr(0, name.name.find('/')), waiters};
  }

  absl::StatusOr<FoundTensor> Find(const Stored& tensor) {
    TS_ASSIGN_OR_RETURN(const std::string key, KeyOf(tensor.name));
    is_pinned_ = !tensor.version.empty();
    if (auto kept = is_pinned_
                        ? joins_.caches_.joins.Find<CachedJoin>(CacheKeyOf(key, tensor.version))
                        : nullptr;
        kept != nullptr && kept->definition == definition_)
      return Concatenation::AsFound({kept, kept->join.get()});
    return key.empty() ? FindTensor(tensor.version) : FindVariable(key, tensor.version);
  }

  absl::StatusOr<format::Labels> LabelsOfGroup(std::string name) {
    if (name.ends_with('/') && name != top_) name.pop_back();
    TS_ASSIGN_OR_RETURN(const std::string key, KeyOf(name));
    TS_ASSIGN_OR_RETURN(const bool has_tensors, HasTensors());
    if (has_tensors)
      return Error(ErrorReason::kNotFound, "%s is a tensor, and no group", Quote(top_));
    TS_RETURN_IF_ERROR(CheckSomeVariableIsJoined());
    TS_ASSIGN_OR_RETURN(const std::string folder, FolderOfFirst());
    const Catalog& catalog = joins_.catalogs_.of(folder);
    if (!key.empty() && catalog.Find(folder + key).ok())
      return Error(ErrorReason::kNotFound, "%s is a tensor, and no group", Quote(name));
    auto labels = catalog.LabelsOfGroup(folder + key);
    const bool is_plain_folder =
        key.empty() && DetailsOf(labels.status()).reason == ErrorReason::kNotFound;
    return is_plain_folder ? format::Labels() : labels;
  }

  absl::StatusOr<Listing> List(const ListQuery& query, Skipped skipped) {
    Listing page;
    const std::string below = top_ + '/';
    if (!MayList(query.prefix, top_) ||
        (query.page_token > below && !query.page_token.starts_with(below)))
      return page;
    TS_ASSIGN_OR_RETURN(const bool has_tensors, HasTensors());
    const bool has_top = top_.starts_with(query.prefix);
    if (!has_tensors && !(query.shallow && has_top)) return ListVariables(query, skipped);
    if (!has_top || (has_tensors ? top_ : below) <= query.page_token) return page;
    if (!has_tensors || query.names_only) {
      has_tensors ? page.names.push_back(top_) : page.folders.push_back(below);
      return page;
    }
    TS_ASSIGN_OR_RETURN(const FoundTensor found, FindTensor(""));
    page.tensors.push_back(found.Describe(top_));
    return page;
  }

 private:
  absl::StatusOr<std::string> KeyOf(const std::string& name) const {
    if (IsWithin(name, top_)) return name.substr(std::min(top_.size() + 1, name.size()));
    return Error(ErrorReason::kInvalidName, "the name %s is not within its join, %s", Quote(name),
                 Quote(top_));
  }

  // A list's version has its members' names in it.
  std::string CacheKeyOf(const std::string& key, std::string_view version) const {
    return absl::StrFormat("%p %s %d:%s %s", &joins_, version, key.size(), key, definition_.name);
  }

  // Returns the members as they are listed, or the names that match. A glob of groups must confirm
  // its last part, which for a tensor the look-up does.
  absl::StatusOr<std::span<const Stored>> Names(bool are_groups) {
    if (std::ssize(definition_.members) > kMaxJoinMembers)
      return Error(ErrorReason::kLimitExceeded, "a join may have at most %d members",
                   kMaxJoinMembers);
    if (!definition_.members.empty()) return definition_.members;
    TS_RETURN_IF_ERROR(CheckName(definition_.name));
    const std::vector<std::string> parts = PartsOfGlob(definition_.name);
    if (parts.empty()) return MatchesNothing();
    const bool confirms = are_groups && HasWildcard(definition_.name) && !HasWildcard(parts.back());
    if (matches_.empty() || confirms != are_confirmed_) {
      TS_ASSIGN_OR_RETURN(Matches found, ExpandGlob(parts, confirms, joins_, waiters_));
      if (!is_pinned_) TS_RETURN_IF_ERROR(found.fault);
      std::vector<std::string>& names = found.names;
      // The call holds them twice, and once more while it finds out about them.
      TS_RETURN_IF_ERROR(
          ticket_->Reserve({.memory_bytes = std::ssize(names) * int64_t{3 * sizeof(Stored)}}));
      matches_.clear();
      matches_.reserve(names.size());
      for (std::string& name : names) matches_.push_back({std::move(name)});
      are_confirmed_ = confirms;
    }
    if (matches_.empty()) return MatchesNothing();
    return matches_;
  }

  absl::Status MatchesNothing() const {
    return Error(ErrorReason::kNotFound, "no tensor matches %s", Quote(definition_.name));
  }

  absl::StatusOr<bool> HasTensors() {
    TS_ASSIGN_OR_RETURN(std::span<const Stored> names, Names(/*are_groups=*/false));
    if (!definition_.members.empty()) {
      names = names.first(1);
    } else if (HasWildcard(PartsOfGlob(definition_.name).back())) {
      names = names.first(std::min(names.size(), kMatchesThatTell));
    }
    for (const Stored& name : names) {
      const auto found = joins_.FindMember({name.name, "", name.join}, /*may_lack=*/true, waiters_);
      if (!found.ok() && !IsLasting(found.status())) return found.status();
      // A damaged file of keys is an obstacle to its own name too, so it tells nothing.
      if (found.ok() && *found) return true;
    }
    return false;
  }

  absl::StatusOr<std::string> FolderOfFirst() {
    TS_ASSIGN_OR_RETURN(const std::span<const Stored> groups, Names(/*are_groups=*/true));
    std::string name = groups.front().name;
    // A store's arrays are listed only under its stem.
    for (const format::FolderFormat& store : format::FormatTable::folder_rows()) {
      if (absl::EndsWithIgnoreCase(name, store.suffix))
        name.resize(name.size() - store.suffix.size());
    }
    return name + '/';
  }

  // Fails unless the first group has a variable to join, since the join would otherwise be that
  // group.
  absl::Status CheckSomeVariableIsJoined() {
    if (has_joined_variable_) return absl::OkStatus();
    TS_ASSIGN_OR_RETURN(const std::string folder, FolderOfFirst());
    bool has_variables = false;
    ListQuery query{.prefix = folder, .page_size = kMatchesThatTell};
    do {
      TS_ASSIGN_OR_RETURN(const Listing page,
                          joins_.catalogs_.of(folder).List(query, Skipped::kLeaveOut, waiters_));
      for (const StoreProblem& problem : page.problems) {
        if (problem.name.size() <= folder.size())
          return WithContext(problem.error, DescribeMember({folder}));
      }
      for (const TensorInfo& variable : page.tensors) {
        has_variables = true;
        TS_ASSIGN_OR_RETURN(has_joined_variable_, IsJoined(variable));
        if (has_joined_variable_) return absl::OkStatus();
      }
      query.page_token = page.next_page_token;
    } while (!query.page_token.empty());
    const JoinAxis& axis = definition_.axis;
    if (!has_variables &&
        (matches_.size() < 2 || !HasWildcard(PartsOfGlob(definition_.name).back())))
      return MatchesNothing();
    if (!has_variables)
      return Error(ErrorReason::kMembersDiffer, "the first match, %s, holds no tensors",
                   Quote(folder));
    return Error(
        ErrorReason::kInvalidIndex,
        "no variable of %s has the %s; to stack the members, ask for a new axis", Quote(folder),
        axis.name.empty() ? absl::StrCat("axis ", axis.position) : "dimension " + Quote(axis.name));
  }

  absl::StatusOr<FoundTensor> FindTensor(std::string_view version) {
    const bool are_listed = !definition_.members.empty();
    TS_ASSIGN_OR_RETURN(const std::span<const Stored> names, Names(/*are_groups=*/false));
    Candidates candidates{{names.begin(), names.end()}, are_listed, !are_listed};
    if (!are_listed && version.empty() && names.size() > kMatchesThatTell &&
        HasWildcard(PartsOfGlob(definition_.name).back())) {
      TS_ASSIGN_OR_RETURN(const bool has_tensors, HasTensors());
      if (!has_tensors) candidates.names.resize(kMatchesThatTell);
    }
    return Assemble("", std::move(candidates), version);
  }

  // A variable without the join's dimension is the first group's own, of all that were first once.
  absl::StatusOr<FoundTensor> FindVariable(const std::string& key, std::string_view version) {
    TS_ASSIGN_OR_RETURN(const std::span<const Stored> groups, Names(/*are_groups=*/true));
    Candidates candidates{.are_listed = !definition_.members.empty()};
    for (const Stored& group : groups)
      candidates.names.push_back({absl::StrCat(group.name, "/", key), "", group.join});
    if (version.empty()) {
      TS_ASSIGN_OR_RETURN(
          auto first, joins_.FindMember(candidates.names.front(), /*may_lack=*/false, waiters_));
      TS_ASSIGN_OR_RETURN(const bool is_joined, IsJoined(first->Describe(key)));
      if (!is_joined) {
        TS_RETURN_IF_ERROR(CheckSomeVariableIsJoined());
        return *std::move(first);
      }
    }
    if (version.empty() || IsVersionOfJoin(version))
      return Assemble(key, std::move(candidates), version);
    for (Stored& name : candidates.names) {
      name.version = version;
      auto found = joins_.FindMember(name, /*may_lack=*/false, waiters_);
      if (found.ok()) return **std::move(found);
      if (!IsLasting(found.status())) return found.status();
    }
    return Error(ErrorReason::kVersionMismatch, "no member's %s has version %s", Quote(key),
                 Quote(version));
  }

  absl::StatusOr<bool> IsJoined(const TensorInfo& variable) const {
    const JoinAxis& axis = definition_.axis;
    std::vector<std::string> dimensions = variable.dimension_names;
    if (axis.is_new)
      return dimensions.empty() ||
             dimensions.front() != variable.name.substr(variable.name.rfind('/') + 1);
    if (!axis.name.empty() || dimensions.empty()) {
      dimensions.resize(variable.spec.rank());
      return FindAxis(axis, dimensions).has_value();
    }
    return Error(
        ErrorReason::kInvalidIndex,
        "the variables of %s have named dimensions, so give the axis by its name, such as %s",
        Quote(top_), Quote(dimensions.front()));
  }

  absl::StatusOr<FoundTensor> Assemble(const std::string& key, Candidates candidates,
                                       std::string_view version) {
    const std::string first = candidates.names.front().name;
    TS_ASSIGN_OR_RETURN(Members members, FindMembers(joins_, std::move(candidates),
                                                     definition_.axis, version, waiters_));
    if (members.pinned.empty()) {
      return Error(
          ErrorReason::kNotFound,
          "no tensor matches %s; if %s is a group or a file of several, add a variable's name",
          Quote(definition_.name), Quote(first));
    }
    const auto is_current = [&](const CachedJoin& kept) {
      return kept.definition == definition_ &&
             (!version.empty() || !kept.join->has_coordinates_elsewhere());
    };
    const auto make = [&](const Cache::Reserve& reserve) -> absl::StatusOr<CachedJoin> {
      TS_RETURN_IF_ERROR(reserve(MemoryBytesOf(definition_.members)));
      TS_ASSIGN_OR_RETURN(auto join, Concatenation::Make(joins_, std::move(members),
                                                         definition_.axis, waiters_, reserve));
      return CachedJoin{definition_, std::move(join)};
    };
    const std::string cache_key = CacheKeyOf(key, members.version);
    TS_ASSIGN_OR_RETURN(const auto kept,
                        joins_.caches_.joins.Get<CachedJoin>(cache_key, is_current, make));
    return Concatenation::AsFound({kept, kept->join.get()});
  }

  // Lists the first group, under the join's name. A variable that cannot be joined fails it all.
  absl::StatusOr<Listing> ListVariables(const ListQuery& query, Skipped skipped) {
    TS_RETURN_IF_ERROR(CheckSomeVariableIsJoined());
    TS_ASSIGN_OR_RETURN(const std::string folder, FolderOfFirst());
    const std::string below = top_ + '/';
    const auto within_first = [&](const std::string& name) {
      return name.starts_with(below) ? folder + name.substr(below.size()) : "";
    };
    ListQuery inner{std::max(folder, within_first(query.prefix)), query.page_size,
                    within_first(query.page_token), query.shallow, query.names_only};
    TS_ASSIGN_OR_RETURN(Listing page, joins_.catalogs_.of(folder).List(inner, skipped, waiters_));
    EraseNames(page, [&](const std::string& name) { return name.size() <= folder.size(); });
    ForEachName(page, [&](std::string& name) { name.replace(0, folder.size(), below); });
    if (!page.next_page_token.empty()) page.next_page_token.replace(0, folder.size(), below);
    for (TensorInfo& info : page.tensors) {
      TS_ASSIGN_OR_RETURN(const FoundTensor found,
                          FindVariable(info.name.substr(below.size()), ""));
      info = found.Describe(std::string(info.name));
    }
    return page;
  }

  const Joins& joins_;
  const Concat& definition_;
  const std::string top_;
  const Workers& waiters_;
  const std::shared_ptr<Ticket> ticket_;
  std::vector<Stored> matches_;
  bool are_confirmed_ = false;
  bool is_pinned_ = false;  // If so, a fault may lie in a file that the version never saw.
  bool has_joined_variable_ = false;
};

absl::StatusOr<NamedJoin> NamedJoin::Parse(const std::string& text) {
  const size_t equals = text.find('=');
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || equals == std::string::npos || colon <= equals + 1)
    return absl::InvalidArgumentError("it takes NAME=GLOB:AXIS, such as 'era5=daily/*:time'");
  TS_ASSIGN_OR_RETURN(JoinAxis axis, JoinAxis::Parse(text.substr(colon + 1)));
  return NamedJoin{text.substr(0, equals),
                   {absl::StrJoin(PartsOfGlob(text.substr(equals + 1, colon - equals - 1)), "/"),
                    std::move(axis)}};
}

Joins::Joins(Catalogs catalogs, const std::vector<NamedJoin>& named, Caches& caches)
    : catalogs_(std::move(catalogs)), caches_(caches) {
  for (const auto& [name, definition] : named) declared_[name] = definition;
}

const Concat* Joins::DefinitionOf(const Stored& tensor) const {
  if (tensor.join) return &*tensor.join;
  const auto found = declared_.find(std::string_view(tensor.name).substr(0, tensor.name.find('/')));
  return found != declared_.end() ? &found->second : nullptr;
}

std::string_view Joins::PrefixOfMembers(const Concat& join) {
  const std::string_view glob = join.name;
  if (!join.members.empty() || glob.starts_with('.') || glob.starts_with('/')) return "";
  return glob.substr(0, glob.find_first_of(kWildcards));
}

std::vector<const Concat*> Joins::DeclaredAround(std::string_view prefix) const {
  std::vector<const Concat*> around;
  for (const auto& [name, definition] : declared_) {
    if (MayList(prefix, name)) around.push_back(&definition);
  }
  return around;
}

absl::StatusOr<FoundTensor> Joins::Find(const Stored& tensor, const Workers& waiters) const {
  return Visit::Of(*this, tensor, waiters).Find(tensor);
}

absl::StatusOr<format::Labels> Joins::LabelsOfGroup(const Stored& group,
                                                    const Workers& waiters) const {
  return Visit::Of(*this, group, waiters).LabelsOfGroup(group.name);
}

absl::StatusOr<std::optional<FoundTensor>> Joins::FindMember(const Stored& member, bool may_lack,
                                                             const Workers& waiters) const {
  if (DefinitionOf(member) == nullptr)
    return catalogs_.of(member.name).FindClosed(member.name, member.version, may_lack);
  absl::StatusOr<FoundTensor> found = Find(member, waiters);
  if (may_lack && DetailsOf(found.status()).reason == ErrorReason::kNotFound) return std::nullopt;
  return found;
}

absl::StatusOr<Listing> Joins::List(const ListQuery& query, Skipped skipped,
                                    const Workers& waiters) const {
  return Visit(*this, *query.join, query.join->name, waiters).List(query, skipped);
}

absl::StatusOr<Listing> Joins::AddDeclared(Listing page, const ListQuery& query, Skipped skipped,
                                           const Workers& waiters) const {
  for (const auto& [name, definition] : declared_) {
    if (!MayList(query.prefix, name)) continue;
    EraseNames(page, [&top = name](const std::string& other) { return IsWithin(other, top); });
    if (!page.next_page_token.empty() && page.next_page_token < name) continue;
    absl::StatusOr<Listing> own = Visit(*this, definition, name, waiters).List(query, skipped);
    if (!own.ok() && (absl::IsCancelled(own.status()) ||
                      DetailsOf(own.status()).reason == ErrorReason::kOverloaded))
      return own;
    if (!own.ok()) {
      Listing failed;
      if (name + '/' > query.page_token) failed.problems.push_back({name + '/', own.status()});
      own = std::move(failed);
    }
    MergePages(page, *std::move(own), query.page_size);
  }
  return page;
}

}  // namespace tensorslice::server
