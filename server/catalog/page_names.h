#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "resolver.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::server {

// What a listing has found under one name.
struct ListedName {
  absl::Status problem;
  std::optional<TensorInfo>
      info;                      // What the last file that has the name says, if that was at hand.
  std::string second_rank_path;  // One of the files that have the name, which gives way to others.
  bool is_folder = false;
  bool has_fault = false;  // Whether a file has the name, but cannot serve it.
  int file_count = 0;
  absl::Status conflict;  // Set by a look-up, if the file of the second rank has given way.
};

// Keeps the first `limit` names that a query asks for, in whatever order they come. A page's token
// is its last name. It is thread-safe.
class PageNames {
 public:
  using Names = std::map<std::string, ListedName>;

  PageNames(const ListQuery& query, size_t limit)
      : query_(query), start_(std::max(query.prefix, query.page_token)), limit_(limit) {}

  // Returns where to begin among the names that start with `prefix`.
  std::string_view StartWithin(const std::string& prefix) const {
    return start_.starts_with(prefix) ? std::string_view(start_).substr(prefix.size()) : "";
  }

  // Returns the folder that stands for `name` in a shallow listing, or else nothing.
  std::string FolderOf(const std::string& name) const {
    if (!query_.shallow || !name.starts_with(query_.prefix)) return "";
    return name.substr(0, name.find('/', query_.prefix.size()) + 1);
  }

  // Whether `name`, and so every later one, is of no use.
  bool IsPast(const std::string& name) const {
    const MutexLock lock(mutex_);
    return name.compare(0, query_.prefix.size(), query_.prefix) > 0 ||
           (names_.size() == limit_ && name > names_.rbegin()->first);
  }

  bool Wants(const std::string& name) const { return name >= start_ && WantsBelow(name); }

  // Whether a name that starts with `prefix` may be wanted.
  bool WantsBelow(const std::string& prefix) const {
    return (prefix >= start_ || start_.starts_with(prefix)) && !IsPast(prefix) &&
           !IsInKnownFolder(prefix);
  }

  void Add(const std::string& name, ListedName found) {
    if (const std::string folder = FolderOf(name); !folder.empty() && folder != name)
      return Add(folder, {.is_folder = true});
    // One byte over the limit gets a name refused as well as any more would, and bounds the token.
    const std::string kept = name.substr(0, kMaxNameBytes + 1);
    const bool is_skip = IsSkip(found.problem);
    // The fault of a file or folder concerns every prefix within it.
    const bool holds_prefix =
        !found.problem.ok() && !is_skip && name.ends_with('/') && query_.prefix.starts_with(name);
    if (kept <= query_.page_token || !(kept.starts_with(query_.prefix) || holds_prefix)) return;
    const MutexLock lock(mutex_);
    const auto [known, is_new] = names_.try_emplace(kept);
    ListedName& all = known->second;
    all.is_folder |= found.is_folder;
    all.has_fault |= found.has_fault;
    // A tensor or a fault matters more than a skipped file that has the same name.
    if (is_new || (!is_skip && (all.problem.ok() || IsSkip(all.problem))))
      all.problem = found.problem;
    if (!is_skip) {
      ++all.file_count;
      all.info = std::move(found.info);
      if (!found.second_rank_path.empty()) all.second_rank_path = std::move(found.second_rank_path);
    }
    if (names_.size() > limit_) names_.erase(std::prev(names_.end()));
  }

  // Says that a group exists, which a shallow listing shows even if the group is empty.
  void AddGroup(const std::string& prefix) {
    if (const std::string folder = FolderOf(prefix); !folder.empty())
      Add(folder, {.is_folder = true});
  }

  Names Take() {
    const MutexLock lock(mutex_);
    return std::move(names_);
  }

 private:
  // One name in a folder shows that the folder is there, so the others need no visit.
  bool IsInKnownFolder(const std::string& name) const {
    const std::string folder = FolderOf(name);
    if (folder.empty()) return false;
    const MutexLock lock(mutex_);
    const auto known = names_.find(folder);
    return folder <= query_.page_token || (known != names_.end() && known->second.is_folder);
  }

  const ListQuery& query_;
  const std::string start_;
  const size_t limit_;
  mutable Mutex mutex_;
  Names names_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice::server
