#include "mount.h"

#include <algorithm>

namespace tensorslice::server {

void FolderContents::Add(const std::string& name, bool may_be_file, bool may_be_folder) {
  if (may_be_folder) entries.push_back({name + '/', name});
  if (!may_be_file) return;
  const std::optional<format::FileName> split = format::SplitFileName(name);
  if (!split) return entries.push_back({name, name, nullptr, may_be_folder});
  entries.push_back(
      {split->format->has_keys ? split->stem + '/' : split->stem, name, split->format});
  if (!split->format->shard_suffix.empty()) indexes.push_back(entries.back());
}

void FolderContents::Sort() { std::ranges::sort(entries, {}, &FolderEntry::label); }

std::span<const FolderEntry> FolderContents::From(std::string_view label) const {
  return {std::ranges::lower_bound(entries, label, std::less<>(), &FolderEntry::label),
          entries.end()};
}

bool Folder::IsSkipped(const FolderEntry& entry) const {
  if (entry.format != nullptr) return false;
  if (entry.label.ends_with('/')) return format::IsForeignDirectory(entry.label);
  if (!entry.may_be_folder) return true;
  const auto entered = Enter(entry.file_name);
  return entered.ok() && *entered == nullptr;
}

}  // namespace tensorslice::server
