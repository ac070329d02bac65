#include "mount.h"

#include <algorithm>

namespace tensorslice::server {

absl::Status FolderContents::Add(const format::FormatTable& formats, std::string_view folder,
                                 const std::string& name, bool may_be_file, bool may_be_folder,
                                 const Cache::Reserve& reserve) {
  using enum FolderEntry::Role;
  const size_t known = entries.size();
  const auto add_folder = [&](const std::string& label, std::optional<Alias::Kind> alias) {
    if (alias != Alias::Kind::kHubRepository)
      entries.push_back({label, name, kArray, false, alias});
    entries.push_back({label + '/', name, kFolder, false, alias});
  };
  if (may_be_folder) add_folder(name, std::nullopt);
  if (const auto alias = may_be_folder ? Alias::Of(name, /*is_folder=*/true) : std::nullopt)
    add_folder(alias->label, alias->kind);
  if (const auto split = may_be_file ? formats.Split(folder, name) : std::nullopt) {
    const format::Format* format = split->format;
    if (format->CanName(/*has_key=*/false))
      entries.push_back({split->stem, name, kTensor, false, {}, format});
    if (format->CanName(/*has_key=*/true))
      entries.push_back({split->stem + '/', name, kKeys, false, {}, format});
    if (!format->shard_suffix.empty()) indexes.push_back(entries.back());
    if (format->naming == format::Naming::kEither)
      entries.push_back({name, name, kFile, may_be_folder, {}, format});
  } else if (may_be_file) {
    const std::optional<Alias> alias = Alias::Of(name, /*is_folder=*/false);
    if (alias) add_folder(alias->label, alias->kind);
    entries.push_back(
        {name, name, kFile, may_be_folder, alias ? std::optional(alias->kind) : std::nullopt});
  }
  // An entry has two copies of the name, and lies in a vector that doubles.
  return reserve(2 * (entries.size() - known) * (sizeof(FolderEntry) + name.size()));
}

void FolderContents::Sort() { std::ranges::sort(entries, {}, &FolderEntry::label); }

std::span<const FolderEntry> FolderContents::With(std::string_view label) const {
  return std::ranges::equal_range(entries, label, std::less<>(), &FolderEntry::label);
}

std::span<const FolderEntry> FolderContents::From(std::string_view label) const {
  return {std::ranges::lower_bound(entries, label, std::less<>(), &FolderEntry::label),
          entries.end()};
}

bool Folder::IsForeignFile(const FolderEntry& entry) const {
  if (entry.role != FolderEntry::Role::kFile || entry.format != nullptr || entry.alias)
    return false;
  if (!entry.may_be_folder) return true;
  const auto entered = Enter(entry.file_name);
  return entered.ok() && *entered == nullptr;
}

absl::StatusOr<std::optional<Folder::File>> Folder::OpenBelow(const std::string& path) const {
  const size_t slash = path.find('/');
  if (slash == std::string::npos) return Open(path);
  TS_ASSIGN_OR_RETURN(const auto child, Enter(path.substr(0, slash)));
  if (child != nullptr) return child->OpenBelow(path.substr(slash + 1));
  // A link that leads nowhere is a fault, and no missing folder.
  TS_ASSIGN_OR_RETURN(std::optional<File> in_the_way, Open(path.substr(0, slash)));
  if (in_the_way && in_the_way->blob.ok()) in_the_way.reset();
  return in_the_way;
}

}  // namespace tensorslice::server
