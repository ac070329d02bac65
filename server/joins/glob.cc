#include "glob.h"

#include <fnmatch.h>

#include <algorithm>
#include <compare>
#include <iterator>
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

// Returns the names in any of the folders that match. Each folder is empty or ends in '/'.
absl::StatusOr<std::vector<std::string>> MatchWithin(const std::vector<std::string>& folders,
                                                     MatchQuery query, const Catalogs& catalogs,
                                                     const Workers& waiters) {
  query.limit = kMaxJoinMembers;
  Mutex mutex;
  std::vector<std::string> all;
  TS_RETURN_IF_ERROR(waiters.ForEach(std::ssize(folders), [&](int64_t i) -> absl::Status {
    MatchQuery own = query;
    own.folder = folders[i];
    TS_ASSIGN_OR_RETURN(std::vector<std::string> names,
                        catalogs.of(own.folder).Match(own, waiters));
    for (const std::string& mount : catalogs.mount_names) {
      if (own.folder.empty() && fnmatch(own.pattern.c_str(), mount.c_str(), FNM_NOESCAPE) == 0 &&
          std::ranges::count(names, mount) == 0)
        names.push_back(mount);
    }
    const MutexLock lock(mutex);
    std::ranges::move(names, std::back_inserter(all));
    if (std::ssize(all) <= kMaxJoinMembers) return absl::OkStatus();
    return Error(ErrorReason::kLimitExceeded, "a join may have at most %d members",
                 kMaxJoinMembers);
  }));
  return all;
}

// Adds all plain folders below these.
absl::Status AddFoldersBelow(std::vector<std::string>& folders, const Catalogs& catalogs,
                             const Workers& waiters) {
  for (std::vector<std::string> level = folders; !level.empty();) {
    TS_ASSIGN_OR_RETURN(
        level, MatchWithin(level, {.pattern = "*", .only_plain_folders = true}, catalogs, waiters));
    for (std::string& folder : level) folders.push_back(folder += '/');
    if (std::ssize(folders) > kMaxJoinMembers)
      return Error(ErrorReason::kLimitExceeded, "'**' may stand for at most %d folders",
                   kMaxJoinMembers);
  }
  std::ranges::sort(folders);
  folders.erase(std::ranges::unique(folders).begin(), folders.end());
  return absl::OkStatus();
}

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

absl::StatusOr<std::vector<std::string>> ExpandGlob(std::span<const std::string> parts,
                                                    bool confirms_last, const Catalogs& catalogs,
                                                    const Workers& waiters) {
  std::vector<std::string> names = {""};
  for (const std::string& part : parts) {
    const bool is_last = &part == &parts.back();
    if (part == kAnyFolders) {
      TS_RETURN_IF_ERROR(AddFoldersBelow(names, catalogs, waiters));
      continue;
    }
    if (part.find_first_of(kWildcards) != std::string::npos || (is_last && confirms_last)) {
      TS_ASSIGN_OR_RETURN(names, MatchWithin(names, {.pattern = part}, catalogs, waiters));
    } else {
      for (std::string& name : names) name += part;
    }
    if (is_last) break;
    for (std::string& name : names) name += '/';
  }
  std::ranges::sort(names, ComesNaturallyBefore);
  return names;
}

}  // namespace tensorslice::server
