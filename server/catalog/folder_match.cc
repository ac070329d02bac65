#include "folder_match.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "resolver.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {

bool FolderMatch::MatchesText(const std::string& text) const {
  return fnmatch(query_.pattern.c_str(), text.c_str(), FNM_NOESCAPE | FNM_PERIOD) == 0;
}

// A store under its own name would be a second name of the same arrays.
bool FolderMatch::Wants(const Entry& entry) const {
  if (entry.has_alias || (query_.only_plain_folders && entry.kind != Entry::Kind::kFolder))
    return false;
  return !is_full() && (MatchesText(entry.label) || MatchesText(entry.file_name));
}

bool FolderMatch::Take(const Folder& folder, const Entry& entry) {
  using enum Entry::Kind;
  const bool is_folder = entry.kind == kFolder || entry.kind == kStore || entry.kind == kRepository;
  const absl::StatusOr<bool> leads_to_folder =
      entry.may_be_link ? Resolver::LeadsToFolder(folder, entry) : is_folder;
  std::string name = MatchesText(entry.label) ? entry.label : entry.file_name;
  const MutexLock lock(mutex_);
  matches_.fault.Update(leads_to_folder.status());
  if (!leads_to_folder.ok() || *leads_to_folder != is_folder) return false;
  if (entry.kind == kFile ? entry.precedence != Precedence::kUnnamed : entry.kind <= kStore) {
    served_files_.insert(entry.file_name);
    matches_.names.push_back(query_.folder + name);
    return false;
  }
  // "a.nc.bak" beside "a.nc" is a copy, and "a.nc.md5" a note.
  if (served_files_.contains(entry.file_name.substr(0, entry.file_name.rfind('.')))) return false;
  doubtful_.insert({entry.label, {entry.file_name, std::move(name)}});
  return entry.kind != kUnserved;
}

void FolderMatch::TakeListed(std::string name, const absl::Status& problem) {
  const MutexLock lock(mutex_);
  if (name.size() <= query_.folder.size()) return matches_.fault.Update(problem);
  if (query_.only_plain_folders) return;
  if (name.ends_with('/')) name.pop_back();
  const std::string label = name.substr(query_.folder.size());
  auto [entry, end] = doubtful_.equal_range(label);
  if (entry == end && MatchesText(label)) matches_.names.push_back(std::move(name));
  for (; entry != end; entry = doubtful_.erase(entry)) {
    served_files_.insert(entry->second.file_name);
    matches_.names.push_back(query_.folder + entry->second.name);
  }
}

bool FolderMatch::is_full() const {
  const MutexLock lock(mutex_);
  return matches_.names.size() > query_.limit;
}

absl::Status FolderMatch::CheckUnserved() const {
  if (doubtful_.empty()) return absl::OkStatus();
  std::set<std::string> series;
  for (const std::string& file : served_files_) series.insert(SeriesOf(file));
  for (const auto& [label, entry] : doubtful_) {
    const std::string& file = entry.file_name;
    const std::string stem = file.substr(0, file.rfind('.'));
    if (series.contains(SeriesOf(file)) ||
        (series.contains(SeriesOf(stem)) && !served_files_.contains(stem))) {
      return Error(ErrorReason::kDamagedFile,
                   "%s is numbered like the members, but is in no format that is read",
                   Quote(query_.folder + file));
    }
  }
  return absl::OkStatus();
}

Matches FolderMatch::Finish() && {
  const MutexLock lock(mutex_);
  std::vector<std::string>& names = matches_.names;
  if (names.size() <= query_.limit) {
    std::ranges::sort(names);
    names.erase(std::ranges::unique(names).begin(), names.end());
  }
  matches_.fault.Update(CheckUnserved());
  return std::move(matches_);
}

}  // namespace tensorslice::server
