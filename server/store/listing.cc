#include "listing.h"

#include <algorithm>
#include <map>

#include "names.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

// A page ends early once it is about this large, which keeps its message far below 4 MiB.
constexpr size_t kMaxPageBytes = size_t{1} << 20U;
constexpr size_t kItemOverheadBytes = 512;  // This covers shape, version and framing.
constexpr size_t kEntriesAhead = 128;
constexpr int32_t kMaxPageSizeOfNames = 10'000;

bool IsSkip(const absl::Status& problem) {
  return DetailsOf(problem).reason == ErrorReason::kUnsupportedFormat;
}

// What a walk has found out about one name.
struct Sighting {
  absl::Status problem;
  int count = 0;                   // This many files have it.
  std::optional<TensorInfo> info;  // This is what the last of them says, if that was at hand.
  std::string second_rank_path;    // This is one of them that gives way to others.
  bool is_folder = false;
  bool is_doubtful = false;  // If so, its file has something against it.
};

// Gathers the first `limit` names that a query asks for. A token is the last name of its page.
class NameCollector {
 public:
  using Names = std::map<std::string, Sighting>;

  NameCollector(const Catalog& catalog, const ListQuery& query, size_t limit)
      : catalog_(catalog),
        query_(query),
        start_(std::max(query.prefix, query.page_token)),
        limit_(limit) {}

  absl::StatusOr<Names> Collect(Skipped skipped) && {
    TS_ASSIGN_OR_RETURN(const std::unique_ptr<Folder> root, catalog_.mount().Root());
    if (catalog_.OpenArray(*root, visited_).value_or(std::nullopt)) {
      Add(catalog_.prefix() + "./",
          {Error(ErrorReason::kInvalidName,
                 "the data directory is itself a Zarr array, which has no name there; serve "
                 "the folder above it")});
    } else {
      TS_RETURN_IF_ERROR(
          VisitFolder({.folder = *root, .prefix = catalog_.prefix(), .skipped = skipped}));
    }
    return std::move(names_);
  }

 private:
  using Role = FolderEntry::Role;

  // A folder on the way down. A Zarr store is visited twice: by its alias for its arrays, and by
  // its own name for any other files.
  struct Level {
    const Level* parent = nullptr;
    const Folder& folder;
    std::string prefix;  // All names from it start so.
    Skipped skipped = Skipped::kLeaveOut;
    bool has_files = true;
    bool has_arrays = true;
    bool may_be_array = false;  // Its metadata is damaged, so its folders may be those of chunks.
    FileId id;
    std::shared_ptr<const FolderContents> contents;
    mutable std::optional<std::vector<ContentsPointer>> indexes;  // They are read on demand.
  };

  // Returns where to begin among the names that start with `prefix`, which do not all come before
  // start_.
  std::string_view StartWithin(const std::string& prefix) const {
    return start_.starts_with(prefix) ? std::string_view(start_).substr(prefix.size()) : "";
  }

  // Whether `name`, and so every later one, is of no use.
  bool IsPastPage(const std::string& name) const {
    return name.compare(0, query_.prefix.size(), query_.prefix) > 0 ||
           (names_.size() == limit_ && name > names_.rbegin()->first);
  }

  // Returns the folder that stands for `name` in a shallow listing, or else nothing.
  std::string FolderOf(const std::string& name) const {
    if (!query_.shallow || !name.starts_with(query_.prefix)) return "";
    return name.substr(0, name.find('/', query_.prefix.size()) + 1);
  }

  // One name in a folder shows that it is there, so the others need no visit.
  bool IsInKnownFolder(const std::string& name) const {
    const std::string folder = FolderOf(name);
    if (folder.empty()) return false;
    const auto known = names_.find(folder);
    return folder <= query_.page_token || (known != names_.end() && known->second.is_folder);
  }

  void Add(const std::string& name, Sighting sighting) {
    if (const std::string folder = FolderOf(name); !folder.empty() && folder != name)
      return Add(folder, {.is_folder = true});
    // One byte over the limit gets a name refused as well as any more would, and bounds the token.
    const std::string kept = name.substr(0, kMaxNameBytes + 1);
    if (kept <= query_.page_token || !kept.starts_with(query_.prefix)) return;
    const auto [known, is_new] = names_.try_emplace(kept);
    Sighting& all = known->second;
    all.is_folder |= sighting.is_folder;
    all.is_doubtful |= sighting.is_doubtful;
    // A tensor or a fault matters more than a skipped file that has the same name.
    if (is_new || (!IsSkip(sighting.problem) && (all.problem.ok() || IsSkip(all.problem))))
      all.problem = sighting.problem;
    if (!IsSkip(sighting.problem)) {
      ++all.count;
      all.info = std::move(sighting.info);
      if (all.second_rank_path.empty()) all.second_rank_path = std::move(sighting.second_rank_path);
    }
    if (names_.size() > limit_) names_.erase(std::prev(names_.end()));
  }

  absl::Status VisitFolder(Level level) {
    TS_ASSIGN_OR_RETURN(level.id, level.folder.Id());
    for (const Level* above = level.parent; above != nullptr; above = above->parent) {
      if (above->id == level.id) return absl::OkStatus();  // Links have led in a circle.
    }
    TS_ASSIGN_OR_RETURN(level.contents, level.folder.List());

    // A start of "a/b" lies within the entries labelled "a/".
    std::string_view start = StartWithin(level.prefix);
    if (const size_t slash = start.find('/'); slash != std::string_view::npos)
      start = start.substr(0, slash + 1);
    VisitByWholeName(level);
    const std::span<const FolderEntry> entries = level.contents->From(start);
    for (const FolderEntry& entry : entries) {
      const std::string name = level.prefix + entry.label;
      if (IsPastPage(name) || IsInKnownFolder(level.prefix)) break;
      if (const size_t position = &entry - entries.data(); position % kEntriesAhead == 0)
        AnticipateHeaders(level, entries.subspan(position));
      if (entry.label.starts_with('.') || IsInKnownFolder(name) ||
          (name < start_ && !start_.starts_with(name)))
        continue;
      if (name.size() > kMaxNameBytes && entry.role != Role::kFile) {
        Add(name, {});
      } else if (const absl::Status problem = Visit(level, entry, name); !problem.ok()) {
        if (!IsSkip(problem) || level.skipped == Skipped::kInclude) Add(name, {problem});
      }
      visited_.clear();
    }
    return absl::OkStatus();
  }

  // A file's keys are listed under its whole name only for a prefix that spells that name out.
  void VisitByWholeName(const Level& level) {
    const size_t slash = query_.prefix.find('/', level.prefix.size());
    if (!level.has_files || !query_.prefix.starts_with(level.prefix) || slash == std::string::npos)
      return;
    const std::string name = query_.prefix.substr(0, slash + 1);
    const std::string file_name = name.substr(level.prefix.size(), slash - level.prefix.size());
    if (!IsPlainPath(file_name)) return;
    FolderEntry entry{file_name + '/', file_name, Role::kKeys};
    if (const auto split = catalog_.formats().Split(level.folder.path(), file_name)) {
      if (!split->format->CanName(/*has_key=*/true)) return;
      entry.format = split->format;
    } else if (const auto archive = Alias::Of(file_name, /*is_folder=*/false)) {
      entry.role = Role::kFolder;
      entry.alias = archive->kind;
    } else {
      return;
    }
    const absl::Status problem =
        entry.alias ? VisitChild(level, entry, name) : VisitKeys(level, entry, name);
    if (!problem.ok() && (!IsSkip(problem) || level.skipped == Skipped::kInclude))
      Add(name, {problem});
  }

  void AnticipateHeaders(const Level& level, std::span<const FolderEntry> entries) const {
    if (!level.has_files || !FolderOf(level.prefix).empty()) return;
    std::vector<std::string> files;
    for (const FolderEntry& entry : entries.first(std::min(entries.size(), kEntriesAhead))) {
      if (entry.role == Role::kKeys || (entry.role == Role::kTensor && !query_.names_only)) {
        if (IsPastPage(level.prefix + entry.label)) break;
        files.push_back(entry.file_name);
      }
    }
    level.folder.Anticipate(files);
  }

  absl::Status Visit(const Level& level, const FolderEntry& entry, const std::string& name) {
    if (entry.role == Role::kArray || entry.role == Role::kFolder)
      return VisitChild(level, entry, name);
    if (!level.has_files) return absl::OkStatus();
    if (entry.role == Role::kFile)
      return level.skipped == Skipped::kInclude ? WhySkipped(level, entry) : absl::OkStatus();
    if (entry.format->naming == format::Naming::kStem) {
      Add(name, {.info = DescribeStem(level, entry, name),
                 .second_rank_path = SecondRankPath(level, entry)});
      return absl::OkStatus();
    }
    if (entry.format->shard_suffix.empty() && IsShard(level, entry)) return absl::OkStatus();
    const absl::Status problem = VisitKeys(level, entry, name);
    // Of a file with several entries, one reports a fault, and another that it is skipped.
    const bool is_reported_elsewhere = entry.format->naming == format::Naming::kEither &&
                                       (entry.role == Role::kTensor || IsSkip(problem));
    return is_reported_elsewhere ? absl::OkStatus() : problem;
  }

  // This saves a search for the name. If the file has a fault, that search will tell which.
  std::optional<TensorInfo> DescribeStem(const Level& level, const FolderEntry& entry,
                                         const std::string& name) {
    if (query_.names_only || !FolderOf(name).empty()) return std::nullopt;
    const std::optional<ParsedFile> file = Read(level, entry).value_or(std::nullopt);
    const format::Contents::Entry* item = file ? file->contents->Find("") : nullptr;
    if (item == nullptr) return std::nullopt;
    const absl::StatusOr<FoundTensor> tensor = TensorOf(*file, *item);
    return tensor.ok() ? std::optional(tensor->Describe(name)) : std::nullopt;
  }

  absl::StatusOr<std::unique_ptr<Folder>> Enter(const Level& level, const FolderEntry& entry) {
    return entry.alias ? catalog_.Enter(level.folder, *entry.alias, entry.file_name, visited_)
                       : level.folder.Enter(entry.file_name);
  }

  // A folder has two entries. One reports it if it is an array, and the other goes into it if not.
  absl::Status VisitChild(const Level& level, const FolderEntry& entry, const std::string& name) {
    const std::optional<Alias> own_alias =
        entry.alias ? std::nullopt : Alias::Of(entry.file_name, /*is_folder=*/true);
    const bool is_zarr = entry.alias && entry.alias != Alias::Kind::kHubRepository;
    const bool has_files = level.has_files && !is_zarr;
    const bool leaves_arrays_to_alias =
        level.has_files && own_alias && own_alias->kind == Alias::Kind::kZarrFolder;
    const bool has_arrays = level.has_arrays && !leaves_arrays_to_alias;
    if ((entry.alias && !(level.has_files && level.has_arrays)) ||
        (entry.role == Role::kArray && !has_arrays))
      return absl::OkStatus();
    const auto child = Enter(level, entry);
    if (!child.ok())
      return entry.role == Role::kArray || IsSkip(child.status()) ? absl::OkStatus()
                                                                  : child.status();
    if (*child == nullptr) return absl::OkStatus();
    const auto array = catalog_.OpenArray(**child, visited_);
    // A folder that cannot be looked into is no broken array.
    const bool is_array = array.ok()
                              ? array->has_value()
                              : !visited_.empty() && visited_.back().starts_with((*child)->path());
    if (entry.role == Role::kArray) {
      if (!is_array) return absl::OkStatus();
      TS_RETURN_IF_ERROR(array.status());
      Add(name, {.info = (*array)->Describe(name), .second_rank_path = (*child)->path()});
      return absl::OkStatus();
    }
    const bool is_unknown =
        is_array && !array.ok() &&
        (absl::IsDataLoss(array.status()) || absl::IsResourceExhausted(array.status()));
    if ((is_array && !is_unknown) || (level.may_be_array && !CheckZarrMetadata(**child).ok()))
      return absl::OkStatus();
    if (has_arrays != level.has_arrays && level.skipped == Skipped::kInclude) {
      if (const absl::Status empty = CheckZarrMetadata(**child); !empty.ok()) Add(name, {empty});
    }
    return VisitFolder(
        {.parent = &level,
         .folder = **child,
         .prefix = name,
         .skipped = level.has_files && own_alias ? Skipped::kLeaveOut : level.skipped,
         .has_files = has_files && !is_unknown,
         .has_arrays = has_arrays,
         .may_be_array = is_unknown});
  }

  static std::string SecondRankPath(const Level& level, const FolderEntry& entry) {
    return entry.format->rank == format::Rank::kSecond ? level.folder.path() + entry.file_name : "";
  }

  // Returns OK if the file is served, or if another of its entries reports its fault.
  absl::Status WhySkipped(const Level& level, const FolderEntry& entry) {
    const std::string path = level.folder.path() + entry.file_name;
    if (level.folder.IsForeignFile(entry))
      return entry.file_name == kZarrMetadataNames.front() ? absl::OkStatus()
                                                           : format::WhyNotRead(path);
    absl::Status problem = entry.alias ? Enter(level, entry).status() : absl::OkStatus();
    if (entry.format != nullptr && !IsDataFile(level, entry)) {
      const auto file = Read(level, entry);
      problem = file.ok() && *file && (*file)->contents->From().empty() ? HoldsNothing(path)
                                                                        : file.status();
    }
    return IsSkip(problem) ? problem : absl::OkStatus();
  }

  static absl::Status HoldsNothing(const std::string& path) {
    return Error(ErrorReason::kUnsupportedFormat, "%s holds no tensors", Quote(path));
  }

  // Whether another file describes this one.
  bool IsDataFile(const Level& level, const FolderEntry& entry) {
    const std::string& suffix = entry.format->suffix;
    return std::ranges::any_of(
        level.contents->With(entry.label.substr(0, entry.label.size() - suffix.size())),
        [&](const FolderEntry& other) {
          return other.format != nullptr && other.format->data_suffix == suffix &&
                 Read(level, other).ok();
        });
  }

  absl::Status VisitKeys(const Level& level, const FolderEntry& entry, const std::string& prefix) {
    TS_ASSIGN_OR_RETURN(const std::optional<ParsedFile> file, Read(level, entry));
    if (!file) return absl::OkStatus();
    const format::Contents& contents = *file->contents;
    if (contents.From().empty()) return HoldsNothing(level.folder.path() + entry.file_name);
    const bool is_bare = entry.role == Role::kTensor;
    for (const format::Contents::Entry& item : contents.From(StartWithin(prefix))) {
      const std::string name = std::string(prefix).append(item.key().substr(0, kMaxNameBytes));
      if (IsPastPage(name) || (is_bare && !item.key().empty()) || IsInKnownFolder(prefix)) break;
      if (IsInKnownFolder(name)) continue;
      if (!is_bare && item.key().empty() && entry.format->naming == format::Naming::kEither)
        continue;
      Sighting sighting{.second_rank_path = SecondRankPath(level, entry)};
      if (!is_bare && contents.ShardOf(item) == nullptr) {
        const auto tensor = TensorOf(*file, item);
        if (IsSkip(tensor.status()) && level.skipped == Skipped::kLeaveOut) continue;
        if (tensor.ok()) sighting.info = tensor->Describe(name);
        sighting.is_doubtful = !tensor.ok();
      }
      Add(name, std::move(sighting));
    }
    return absl::OkStatus();
  }

  // Whether an index lists this file's tensors under another name.
  bool IsShard(const Level& level, const FolderEntry& entry) {
    if (entry.role == Role::kKeys &&
        std::ranges::count(level.contents->indexes, entry.label, &FolderEntry::label) > 0)
      return false;
    for (const Level* above = &level; above != nullptr; above = above->parent) {
      if (!above->indexes) above->indexes = ReadIndexes(*above);
      const std::string path =
          level.folder.path().substr(above->folder.path().size()) + entry.file_name;
      for (const ContentsPointer& index : *above->indexes) {
        if (index->shards().contains(path)) return true;
      }
    }
    return false;
  }

  std::vector<ContentsPointer> ReadIndexes(const Level& level) {
    std::vector<ContentsPointer> indexes;
    for (const FolderEntry& entry : level.contents->indexes) {
      if (entry.label.starts_with('.')) continue;
      if (const auto index = Read(level, entry).value_or(std::nullopt))
        indexes.push_back(index->contents);
    }
    return indexes;
  }

  // Returns no value if the file has gone.
  absl::StatusOr<std::optional<ParsedFile>> Read(const Level& level, const FolderEntry& entry) {
    TS_ASSIGN_OR_RETURN(const auto file, level.folder.Open(entry.file_name));
    if (!file) return std::nullopt;
    return catalog_.Parse(file->blob, *entry.format);
  }

  const Catalog& catalog_;
  const ListQuery& query_;
  const std::string start_;
  const size_t limit_;
  Names names_;
  std::vector<std::string> visited_;  // These are the files that the present entry has led to.
};

// Describes a name as a fetch would. That takes a search, unless just one file has the name.
absl::StatusOr<TensorInfo> Describe(const Catalog& catalog, const std::string& name,
                                    const Sighting& sighting, std::vector<StoreProblem>& hidden) {
  TS_RETURN_IF_ERROR(sighting.problem);
  if (sighting.count == 1 && sighting.info && CheckName(name).ok()) return *sighting.info;
  TS_ASSIGN_OR_RETURN(const FoundTensor found, catalog.Find(name));
  const std::string& loser = sighting.second_rank_path;
  if (sighting.count > 1 && !loser.empty() &&
      !found.file.blob->description().path.starts_with(loser)) {
    hidden.push_back(
        {name, Error(ErrorReason::kNameConflict,
                     "%s has this name too, and gives way to %s; its whole name still leads to it",
                     Quote(loser), Quote(found.file.blob->description().path))});
  }
  return found.Describe(name);
}

size_t BytesOfLabels(const TensorInfo& info) {
  size_t bytes = (info.attributes ? info.attributes->size() : 0) + info.attribute_types.size();
  for (const std::string& name : info.dimension_names) bytes += name.size();
  return bytes;
}

// Returns about how much it has added to the listing's message.
absl::StatusOr<size_t> AddToListing(const Catalog& catalog, const ListQuery& query, Skipped skipped,
                                    const std::string& name, const Sighting& sighting,
                                    Listing& listing) {
  constexpr size_t kNameOverheadBytes = 4;
  const bool is_plain =
      query.names_only && sighting.problem.ok() && sighting.count == 1 && !sighting.is_doubtful;
  if ((sighting.is_folder || is_plain) && CheckName(name).ok()) {
    (sighting.is_folder ? listing.folders : listing.names).push_back(name);
    return name.size() + kNameOverheadBytes;
  }
  std::vector<StoreProblem> hidden;
  const absl::StatusOr<TensorInfo> found = Describe(catalog, name, sighting, hidden);
  size_t bytes = name.size() + found.status().message().size() + kItemOverheadBytes;
  if (skipped == Skipped::kInclude && !hidden.empty()) {
    listing.problems.push_back(hidden.front());
    bytes += name.size() + hidden.front().error.message().size();
  }
  const ErrorReason reason = DetailsOf(found.status()).reason;
  // These are not the file's fault.
  if (reason == ErrorReason::kOutOfResources || reason == ErrorReason::kOverloaded ||
      absl::IsCancelled(found.status()))
    return found.status();
  if (found.ok() && query.names_only) {
    listing.names.push_back(name);
  } else if (found.ok()) {
    listing.tensors.push_back(*found);
    bytes += BytesOfLabels(*found);
  } else if (reason != ErrorReason::kNotFound) {
    listing.problems.push_back(
        {CheckName(name).ok() ? name : Escape(name, kMaxNameBytes), found.status()});
  }
  return bytes;
}

}  // namespace

absl::StatusOr<Listing> ListPage(const Catalog& catalog, const ListQuery& query, Skipped skipped) {
  const int32_t most = query.names_only ? kMaxPageSizeOfNames : kMaxPageSize;
  const size_t page_size = query.page_size == 0 ? most : std::min(query.page_size, most);
  // One more than fits shows whether there is a next page.
  TS_ASSIGN_OR_RETURN(const NameCollector::Names names,
                      NameCollector(catalog, query, page_size + 1).Collect(skipped));
  Listing listing;
  size_t count = 0;
  size_t bytes = 0;
  for (const auto& [name, sighting] : names) {
    TS_ASSIGN_OR_RETURN(const size_t added,
                        AddToListing(catalog, query, skipped, name, sighting, listing));
    bytes += added;
    if (++count == page_size || bytes >= kMaxPageBytes) {
      if (count < names.size()) listing.next_page_token = name;
      break;
    }
  }
  return listing;
}

}  // namespace tensorslice::server
