#include "glob.h"

#include <fnmatch.h>

#include <algorithm>
#include <compare>
#include <iterator>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "reader/join.h"
#include "tensorslice/error.h"

namespace tensorslice::server {
namespace {

constexpr std::string_view kAnyFolders = "**";

std::string_view TakeDigits(std::string_view& text) {
  std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return digits;
}

std::strong_ordering CompareNaturally(std::string_view a, std::string_view b) {
  while (!a.empty() && !b.empty()) {
    if (absl::ascii_isdigit(a.front()) && absl::ascii_isdigit(b.front())) {
      const std::string_view first = TakeDigits(a);
      const std::string_view second = TakeDigits(b);
      if (first != second)
        return std::pair(first.size(), first) <=> std::pair(second.size(), second);
      continue;
    }
    if (a.front() != b.front()) break;
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  return a <=> b;
}

class GlobSearch {
 public:
  GlobSearch(const Joins& joins, const Workers& waiters) : joins_(joins), waiters_(waiters) {}

  absl::StatusOr<Matches> Run(std::span<const std::string> parts, bool confirms_last) {
    std::vector<std::string> names = {""};
    for (size_t i = 0; i < parts.size(); ++i) {
      const bool is_last = i + 1 == parts.size();
      if (parts[i] == kAnyFolders) {
        TS_RETURN_IF_ERROR(AddFoldersBelow(names, /*and_files=*/!HasWildcard(parts[i + 1])));
        continue;
      }
      if (HasWildcard(parts[i]) || (is_last && confirms_last)) {
        TS_ASSIGN_OR_RETURN(names, MatchWithin(names, {.pattern = parts[i]}));
      } else {
        for (std::string& name : names) name += parts[i];
      }
      if (is_last) break;
      for (std::string& name : names) name += '/';
    }
    std::erase_if(names,
                  [&](const std::string& name) { return joins_.DefinitionOf({name}) != nullptr; });
    if (std::ranges::count(parts, kAnyFolders) > 0 && HasWildcard(parts.back()))
      DropFoldersOfOthers(names);
    std::ranges::sort(names, ComesNaturallyBefore);
    const MutexLock lock(mutex_);
    return Matches{std::move(names), fault_};
  }

 private:
  // Returns the names in any of the folders that match. Each folder is empty or ends in '/'.
  absl::StatusOr<std::vector<std::string>> MatchWithin(const std::vector<std::string>& folders,
                                                       const MatchQuery& query) {
    std::vector<std::string> all;
    const auto search = [&](int64_t i) -> absl::Status {
      const MatchQuery own{folders[i], query.pattern, query.only_plain_folders, kMaxJoinMembers};
      TS_ASSIGN_OR_RETURN(Matches matches, joins_.catalogs().of(own.folder).Match(own, waiters_));
      for (const std::string& mount : joins_.catalogs().mount_names) {
        if (own.folder.empty() && fnmatch(own.pattern.c_str(), mount.c_str(), FNM_NOESCAPE) == 0 &&
            std::ranges::count(matches.names, mount) == 0)
          matches.names.push_back(mount);
      }
      const MutexLock lock(mutex_);
      fault_.Update(matches.fault);
      std::ranges::move(matches.names, std::back_inserter(all));
      if (std::ssize(all) <= kMaxJoinMembers) return absl::OkStatus();
      return Error(ErrorReason::kLimitExceeded, "a join may have at most %d members",
                   kMaxJoinMembers);
    };
    TS_RETURN_IF_ERROR(waiters_.ForEach(std::ssize(folders), search));
    return all;
  }

  // Adds all plain folders below these, and perhaps all else that those hold.
  absl::Status AddFoldersBelow(std::vector<std::string>& folders, bool and_files) {
    for (std::vector<std::string> level = folders; !level.empty();) {
      TS_ASSIGN_OR_RETURN(level, MatchWithin(level, {.pattern = "*", .only_plain_folders = true}));
      for (std::string& folder : level) folders.push_back(folder += '/');
      if (std::ssize(folders) > kMaxJoinMembers)
        return Error(ErrorReason::kLimitExceeded, "'**' may stand for at most %d folders",
                     kMaxJoinMembers);
    }
    if (and_files) {
      TS_ASSIGN_OR_RETURN(const std::vector<std::string> files,
                          MatchWithin(folders, {.pattern = "*"}));
      for (const std::string& file : files) folders.push_back(file + '/');
    }
    std::ranges::sort(folders);
    folders.erase(std::ranges::unique(folders).begin(), folders.end());
    return absl::OkStatus();
  }

  static void DropFoldersOfOthers(std::vector<std::string>& names) {
    std::set<std::string> folders;
    for (const std::string& name : names) folders.insert(name.substr(0, name.rfind('/') + 1));
    std::erase_if(names, [&](const std::string& name) {
      const auto within = folders.lower_bound(name + '/');
      return within != folders.end() && within->starts_with(name + '/');
    });
  }

  const Joins& joins_;
  const Workers& waiters_;
  Mutex mutex_;
  absl::Status fault_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

bool ComesNaturallyBefore(std::string_view a, std::string_view b) {
  const std::strong_ordering order = CompareNaturally(a, b);
  return std::is_eq(order) ? a < b : std::is_lt(order);
}

std::vector<std::string> PartsOfGlob(const std::string& glob) {
  std::vector<std::string> parts =
      absl::StrSplit(glob, '/', [](auto part) { return !part.empty() && part != "."; });
  if (!parts.empty() && parts.back() == kAnyFolders) parts.emplace_back("*");
  return parts;
}

absl::StatusOr<Matches> ExpandGlob(std::span<const std::string> parts, bool confirms_last,
                                   const Joins& joins, const Workers& waiters) {
  return GlobSearch(joins, waiters).Run(parts, confirms_last);
}

}  // namespace tensorslice::server
