#include "folder_match.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {

bool FolderMatch::MatchesText(const std::string& text) const {
  return fnmatch(query_.pattern.c_str(), text.c_str(), FNM_NOESCAPE | FNM_PERIOD) == 0;
}

// A store under its own name would be a second name of the same arrays.
bool FolderMatch::Matches(const Entry& entry) const {
  if (entry.has_alias || (query_.only_plain_folders && entry.kind != Entry::Kind::kFolder))
    return false;
  return !is_full() && (MatchesText(entry.label) || MatchesText(entry.file_name));
}

absl::StatusOr<bool> FolderMatch::Take(const Folder& folder, const Entry& entry) {
  std::string name = MatchesText(entry.label) ? entry.label : entry.file_name;
  const bool is_file = entry.kind == Entry::Kind::kFile;
  if (is_file ? entry.precedence == Precedence::kUnnamed : entry.kind > Entry::Kind::kStore) {
    const MutexLock lock(mutex_);
    visited_[entry.label] = std::move(name);
    return true;
  }
  if (entry.may_be_link) {
    const absl::StatusOr<FolderPointer> entered = folder.Enter(entry.file_name);
    if (is_file == (entered.ok() && *entered != nullptr)) return false;
    if (const auto file = is_file ? folder.Open(entry.file_name) : std::nullopt;
        is_file && file.ok() && !*file)
      return Error(ErrorReason::kDamagedFile, "the link %s leads nowhere",
                   Quote(folder.path() + entry.file_name));
  }
  const MutexLock lock(mutex_);
  names_.push_back(query_.folder + name);
  return false;
}

void FolderMatch::TakeListed(std::string name) {
  if (name.size() <= query_.folder.size() || query_.only_plain_folders) return;
  if (name.ends_with('/')) name.pop_back();
  const std::string label = name.substr(query_.folder.size());
  const MutexLock lock(mutex_);
  if (const auto entry = visited_.find(label); entry != visited_.end()) {
    names_.push_back(query_.folder + entry->second);
  } else if (MatchesText(label)) {
    names_.push_back(std::move(name));
  }
}

bool FolderMatch::is_full() const {
  const MutexLock lock(mutex_);
  return names_.size() > query_.limit;
}

std::vector<std::string> FolderMatch::Finish() && {
  const MutexLock lock(mutex_);
  if (names_.size() <= query_.limit) {
    std::ranges::sort(names_);
    names_.erase(std::ranges::unique(names_).begin(), names_.end());
  }
  return std::move(names_);
}

}  // namespace tensorslice::server
