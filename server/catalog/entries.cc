#include "catalog/entries.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace tensorslice::server {
namespace {

constexpr std::string_view kModels = "models--";
constexpr std::string_view kDataSets = "datasets--";
constexpr const char* kZip = ".zip";

Entry FileEntry(std::string label, std::string file_name, const format::Format& format) {
  constexpr std::array kOfRanks = {Precedence::kFirstRank, Precedence::kSecondRank,
                                   Precedence::kThirdRank, Precedence::kUnnamed};
  return {Entry::Kind::kFile,
          std::move(label),
          std::move(file_name),
          &format,
          nullptr,
          kOfRanks[static_cast<size_t>(format.rank)]};
}

std::optional<Entry> StoreEntry(const std::string& name, Entry::Kind kind) {
  for (const format::FolderFormat& store : format::FormatTable::folder_rows()) {
    const std::string end = kind == Entry::Kind::kArchive ? kZip : "";
    for (const std::string& suffix : {store.suffix + end, end}) {
      if (!suffix.empty() && name.size() > suffix.size() && absl::EndsWithIgnoreCase(name, suffix))
        return Entry{kind, name.substr(0, name.size() - suffix.size()), name, nullptr, &store};
    }
  }
  return std::nullopt;
}

// A repository's name has one part or two. A data set's keeps the word in front, as on the hub.
std::optional<Entry> RepositoryEntry(const std::string& name) {
  const bool is_model = name.starts_with(kModels);
  if (!is_model && !name.starts_with(kDataSets)) return std::nullopt;
  std::string label =
      absl::StrReplaceAll(name.substr(is_model ? kModels.size() : 0), {{"--", "/"}});
  if (!IsPlainPath(label) || std::ranges::count(label, '/') > (is_model ? 1 : 2))
    return std::nullopt;
  return Entry{Entry::Kind::kRepository, std::move(label), name};
}

// Returns the second entry of a folder, if it has one.
std::optional<Entry> AliasOf(const std::string& name) {
  std::optional<Entry> store = StoreEntry(name, Entry::Kind::kStore);
  return store ? store : RepositoryEntry(name);
}

void AddIfLabelled(std::optional<Entry> entry, std::string_view label,
                   std::vector<Entry>& entries) {
  if (entry && entry->label == label) entries.push_back(*std::move(entry));
}

}  // namespace

Scope ScopeBelow(const Entry& entry, Scope outer) {
  if (entry.kind == Entry::Kind::kFolder) return outer;
  return entry.kind == Entry::Kind::kRepository ? Scope::kRepository : Scope::kStore;
}

bool CountsIn(Scope scope, Entry::Kind kind) {
  if (scope == Scope::kStore) return kind == Entry::Kind::kFolder;
  return scope == Scope::kMount || kind != Entry::Kind::kRepository;
}

void AddEntries(const format::FormatTable& formats, std::string_view folder, const Child& child,
                std::vector<Entry>& entries) {
  const std::string& name = child.name;
  const auto add = [&](Entry entry) {
    entries.emplace_back(std::move(entry)).may_be_link = child.may_be_file && child.may_be_folder;
  };
  if (child.may_be_folder) {
    Entry own{Entry::Kind::kFolder, name, name};
    if (std::optional<Entry> alias = AliasOf(name)) {
      own.has_alias = true;
      own.store = alias->store;
      add(*std::move(alias));
    }
    add(std::move(own));
  }
  if (!child.may_be_file) return;
  if (auto split = formats.Split(folder, name))
    return add(FileEntry(std::move(split->stem), name, *split->format));
  add(StoreEntry(name, Entry::Kind::kArchive).value_or(Entry{Entry::Kind::kUnserved, name, name}));
}

void EntryGuesser::AddFiles(format::Rank worst_rank) {
  for (const format::Format& format : formats.rows()) {
    if (format.rank > worst_rank || !format.CanName(has_key)) continue;
    for (std::string& name : formats.FileNamesFor(folder, part, format))
      entries.push_back(FileEntry(part, std::move(name), format));
  }
}

void EntryGuesser::AddWholeName(bool of_any_file) {
  const auto split = formats.Split(folder, part);
  if (auto archive = split ? std::nullopt : StoreEntry(part, Entry::Kind::kArchive)) {
    entries.emplace_back(*std::move(archive)).label = part;
    return;
  }
  if (!split || split->format == &formats.unnamed()) {
    const bool is_likely = split && split->stem != part && !StoreEntry(part, Entry::Kind::kStore);
    if ((of_any_file || is_likely) && std::ranges::count(entries, part, &Entry::file_name) == 0)
      entries.emplace_back(FileEntry(part, part, formats.unnamed())).precedence =
          Precedence::kWholeName;
    return;
  }
  if (!split->format->CanName(has_key)) return;
  entries.emplace_back(FileEntry(part, part, *split->format)).precedence = Precedence::kWholeName;
  for (const format::Format& format : formats.rows()) {
    if (format.data_suffix.empty() || format.data_suffix != split->format->suffixes.front())
      continue;
    entries.emplace_back(FileEntry(part, split->stem + format.suffixes.front(), format))
        .precedence = Precedence::kWholeNameOfData;
  }
}

void EntryGuesser::AddOwnFolder() { entries.push_back({Entry::Kind::kFolder, part, part}); }

void EntryGuesser::AddStores() {
  for (const format::FolderFormat& store : format::FormatTable::folder_rows()) {
    AddIfLabelled(AliasOf(part + store.suffix), part, entries);
    for (const std::string& name : {part + store.suffix + kZip, part + kZip})
      AddIfLabelled(StoreEntry(name, Entry::Kind::kArchive), part, entries);
  }
}

void EntryGuesser::AddRepositories(std::string_view name) {
  size_t end = part.size();
  for (int parts = 1; parts <= 3 && end < name.size(); ++parts, end = name.find('/', end + 1)) {
    const std::string label(name.substr(0, end));
    const std::string joined = absl::StrReplaceAll(label, {{"/", "--"}});
    AddIfLabelled(AliasOf(std::string(kModels) + joined), label, entries);
    AddIfLabelled(AliasOf(joined), label, entries);
  }
}

}  // namespace tensorslice::server
