// The walk keeps a queue of steps, ordered by the first name that each could give. A step lists a
// folder, or visits one of its entries, and the walk ends when no step is left that could add to
// the page. Across a network it takes many steps at once.
#include "listing_walk.h"

#include <map>
#include <mutex>
#include <set>

#include "budget/stop_scope.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr size_t kMaxStepsAtOnce = 128;
constexpr int64_t kMaxLinksOfAFile = 1 << 20;  // Links to groups multiply.

// A look-up completes a tensor, and so only for the names that stay on the page.
std::optional<TensorInfo> InfoIfAtHand(const FoundTensor& tensor, const std::string& name) {
  if (NeedsCompleting(tensor.array.tensor)) return std::nullopt;
  return tensor.Describe(name);
}

// A folder on the way down. A store is visited twice: by its stem for its arrays, and by its own
// name for any other files.
struct Level {
  std::shared_ptr<Level> parent;
  FolderPointer folder;
  std::string prefix;  // All names from the folder start so.
  Scope scope = Scope::kMount;
  Skipped skipped = Skipped::kLeaveOut;
  bool has_arrays = true;
  bool has_unnamed_files = true;  // Not so in a model hub's cache, whose blobs have other names.
  bool may_be_array = false;      // Its metadata is damaged, so the folders within may hold chunks.

  // Listing the folder sets these.
  FileId id;
  EntriesPointer entries;
  std::vector<Entry> by_whole_name;
  format::ContentsPointer members;  // Stands in for a listing, here and below.

  std::once_flag reads_indexes;
  std::vector<format::ContentsPointer> indexes;
};
using LevelPointer = std::shared_ptr<Level>;

class ListingWalk {
 public:
  ListingWalk(const Catalog& catalog, const ListQuery& query, size_t limit, const Workers& waiters,
              FolderMatch* match)
      : catalog_(catalog),
        match_(match),
        query_(query),
        waiters_(waiters),
        steps_at_once_(waiters.size() > 1 ? std::min(limit, kMaxStepsAtOnce) : 1),
        page_(query, limit) {}

  absl::StatusOr<PageNames::Names> Run(Skipped skipped) {
    const auto root = std::make_shared<Level>();
    TS_ASSIGN_OR_RETURN(root->folder, catalog_.mount().Root());
    root->prefix = catalog_.prefix();
    root->skipped = skipped;
    const bool is_array = resolver_.ReadArray(*root->folder).value_or(std::nullopt).has_value();
    if (const auto* format = is_array ? Resolver::FormatOf(*root->folder) : nullptr) {
      page_.Add(root->prefix + "./",
                {Error(ErrorReason::kInvalidName,
                       "the data directory is itself a %s array, which has no name there; serve "
                       "the folder above it",
                       format->name)});
      return page_.Take();
    }
    TS_RETURN_IF_ERROR(ListFolder(root));
    for (std::vector<Step> steps; !(steps = TakeSteps()).empty();) {
      AnticipateHeaders(steps);
      const auto outcomes = RunTogether(waiters_, steps.size(), [&](size_t i) {
        const auto& [name, level, entries] = steps[i];
        return entries.empty() ? ListFolder(level) : Visit(level, entries.front(), name);
      });
      for (size_t i = 0; i < steps.size(); ++i) {
        if (absl::IsCancelled(outcomes[i])) return outcomes[i];
        if (!outcomes[i].ok()) Report(steps[i], outcomes[i]);
      }
    }
    return page_.Take();
  }

 private:
  using Kind = Entry::Kind;

  struct Step {
    std::string name;
    LevelPointer level;
    std::span<const Entry> entries;  // The first is to be visited. If none, the folder is listed.
  };

  void Enqueue(Step step) {
    const MutexLock lock(mutex_);
    queue_.emplace(std::string(step.name), std::move(step));
  }

  // Enqueues the first of `entries` that could add to the page. Taking that enqueues the next.
  void EnqueueEntries(const LevelPointer& level, std::span<const Entry> entries) {
    for (; !entries.empty() && page_.WantsBelow(level->prefix); entries = entries.subspan(1)) {
      std::string name = level->prefix + entries.front().label;
      if (page_.IsPast(name)) return;
      if (IsWanted(*level, entries.front(), name))
        return Enqueue({std::move(name), level, entries});
    }
  }

  bool IsWanted(const Level& level, const Entry& entry, const std::string& name) const {
    const bool is_alias = entry.kind > Kind::kFolder && entry.kind != Kind::kUnserved;
    if (entry.label.starts_with('.') || !CountsIn(level.scope, entry.kind) ||
        (is_alias && !level.has_arrays) ||
        (entry.precedence == Precedence::kUnnamed && !level.has_unnamed_files))
      return false;
    if (level.skipped == Skipped::kInclude && page_.Wants(level.prefix + entry.file_name))
      return true;
    return entry.kind != Kind::kUnserved && (page_.Wants(name) || page_.WantsBelow(name + '/'));
  }

  // A folder may be huge, and fill the page alone, so the number that are listed at once starts
  // low.
  std::vector<Step> TakeSteps() {
    std::vector<Step> steps;
    std::vector<Step> put_off;
    for (size_t folders = 0; steps.size() < steps_at_once_;) {
      MutexLock lock(mutex_);
      if (queue_.empty() || page_.IsPast(queue_.begin()->first)) break;
      Step step = std::move(queue_.extract(queue_.begin()).mapped());
      lock.Unlock();
      if (!page_.WantsBelow(step.level->prefix)) continue;
      // In a shallow listing, one step within a folder may well be enough.
      if (const std::string folder = page_.FolderOf(step.name);
          !folder.empty() && !steps.empty() && steps.back().name.starts_with(folder)) {
        put_off.push_back(std::move(step));
        continue;
      }
      if (step.entries.empty() && ++folders > folders_at_once_) {
        folders_at_once_ = std::min(4 * folders_at_once_, kMaxStepsAtOnce);
        put_off.push_back(std::move(step));
        break;
      }
      if (!step.entries.empty()) EnqueueEntries(step.level, step.entries.subspan(1));
      steps.push_back(std::move(step));
    }
    for (Step& step : put_off) Enqueue(std::move(step));
    return steps;
  }

  // Requests take no thread, so more headers can be on their way than there are waiters.
  void AnticipateHeaders(std::span<const Step> steps) const {
    if (std::ssize(steps) <= waiters_.size()) return;
    std::map<const Folder*, std::vector<std::string>> files;
    for (const auto& [name, level, entries] : steps) {
      if (!entries.empty() && entries.front().kind == Kind::kFile &&
          MustOpen(entries.front(), name))
        files[level->folder.get()].push_back(entries.front().file_name);
    }
    for (const auto& [folder, names] : files) {
      if (std::ssize(names) > waiters_.size()) folder->Anticipate(names);
    }
  }

  absl::Status ListFolder(const LevelPointer& level) {
    const Folder& folder = *level->folder;
    TS_ASSIGN_OR_RETURN(level->id, folder.Id());
    for (const Level* above = level->parent.get(); above != nullptr; above = above->parent.get()) {
      if (level->id && above->id == level->id)
        return absl::OkStatus();  // Links have led in a circle.
    }
    TS_ASSIGN_OR_RETURN(Children children, folder.List());
    if (children == nullptr) {
      TS_ASSIGN_OR_RETURN(children, MembersOf(*level));
    }
    TS_ASSIGN_OR_RETURN(level->entries, resolver_.EntriesOf(folder, children));
    AddIndexed(*level);
    if (match_ != nullptr && level->prefix == query_.prefix) return MatchEntries(level);

    // The names of the entry "a" go on up to "a/", and so beyond a start of "a-" or "a/b".
    const std::string_view start = page_.StartWithin(level->prefix);
    for (size_t end = 1; end < start.size(); ++end) {
      if (static_cast<unsigned char>(start[end]) <= '/')
        EnqueueEntries(level, level->entries->With(start.substr(0, end)));
    }
    EnqueueEntries(level, level->entries->From(start));

    // A file's keys are listed under its whole name only for a prefix that spells that name out.
    const size_t slash = query_.prefix.find('/', level->prefix.size());
    if (slash == std::string::npos || !query_.prefix.starts_with(level->prefix))
      return absl::OkStatus();
    EntryGuesser guesses{catalog_.formats(), folder.path(),
                         query_.prefix.substr(0, slash).substr(level->prefix.size()), true};
    if (IsPlainPath(guesses.part)) guesses.AddWholeName(/*of_any_file=*/true);
    // The files that have no other name are among the entries already.
    for (const Entry& listed : level->entries->With(guesses.part)) {
      if (listed.kind == Kind::kFile && listed.file_name == guesses.part) guesses.entries.clear();
    }
    level->by_whole_name = std::move(guesses.entries);
    EnqueueEntries(level, level->by_whole_name);
    return absl::OkStatus();
  }

  // Adds the keys of the folder's index, if it has one. A look-up describes those that stay.
  void AddIndexed(const Level& level) {
    const std::string& file_name = format::FormatTable::folder_index().suffixes.front();
    if (level.scope == Scope::kStore || level.entries->With(file_name).empty()) return;
    const auto index = resolver_.ReadIndex(*level.folder);
    if (!index.ok()) return page_.Add(level.prefix + file_name, {index.status()});
    if (!*index) return;
    for (const auto& item : (*index)->contents->From(page_.StartWithin(level.prefix))) {
      const std::string name = std::string(level.prefix).append(item.key());
      if (page_.IsPast(name) || !page_.WantsBelow(level.prefix)) break;
      page_.Add(name, {.second_rank_path = (*index)->blob->description().path});
    }
  }

  absl::Status MatchEntries(const LevelPointer& level) {
    for (const Entry& entry : level->entries->all) {
      TS_RETURN_IF_ERROR(StopScope::CheckWanted());
      std::string name = level->prefix + entry.label;
      if (!match_->Wants(entry) ||
          (entry.kind != Kind::kUnserved && !IsWanted(*level, entry, name)) ||
          (entry.kind == Kind::kFile && IsShard(*level, entry)))
        continue;
      if (match_->Take(*level->folder, entry)) Enqueue({std::move(name), level, {&entry, 1}});
    }
    return absl::OkStatus();
  }

  // Returns the folders that the metadata of this folder, or of one above it, says that it has.
  absl::StatusOr<Children> MembersOf(Level& level) const {
    const Level* top = &level;
    while (top != nullptr && top->members == nullptr) top = top->parent.get();
    if (top == nullptr) {
      TS_ASSIGN_OR_RETURN(level.members, resolver_.ReadMembers(*level.folder));
      top = &level;
    }
    const std::string path = level.folder->path().substr(top->folder->path().size());
    std::set<std::string> names;
    for (const auto& [member, labels] : top->members->GroupsFrom(path)) {
      if (!member.starts_with(path)) break;
      names.insert(member.substr(0, member.find('/', path.size())).substr(path.size()));
    }
    std::vector<Child> children;
    for (const std::string& name : names) {
      if (IsPlainPath(name)) children.push_back({.name = name, .may_be_folder = true});
    }
    return std::make_shared<const std::vector<Child>>(std::move(children));
  }

  // A fault is reported below the entry's label, and so is a skipped file of keys. Any other
  // skipped file goes by its path.
  void Report(const Step& step, const absl::Status& problem) {
    if (step.entries.empty()) {
      if (!IsSkip(problem) || step.level->parent->skipped == Skipped::kInclude)
        page_.Add(step.name, {problem});
      return;
    }
    if (IsSkip(problem) && step.level->skipped == Skipped::kLeaveOut) return;
    const Entry& entry = step.entries.front();
    const bool is_whole_name = entry.kind != Kind::kUnserved &&
                               entry.precedence != Precedence::kUnnamed &&
                               entry.label == entry.file_name;
    const bool goes_by_path = IsSkip(problem) && !is_whole_name &&
                              (entry.format == nullptr || entry.format->CanName(/*has_key=*/false));
    page_.Add(goes_by_path ? step.level->prefix + entry.file_name : step.name + '/', {problem});
  }

  absl::Status Visit(const LevelPointer& level, const Entry& entry, const std::string& name) {
    if (entry.kind == Kind::kUnserved) {
      for (const format::FolderFormat& format : format::FormatTable::folder_rows()) {
        if (std::ranges::count(format.markers, entry.file_name) > 0) return absl::OkStatus();
      }
      const format::Format& index = format::FormatTable::folder_index();
      if (entry.file_name.ends_with(index.shard_suffix) &&
          !level->entries->With(index.suffixes.front()).empty())
        return absl::OkStatus();
      return Resolver::WhyUnserved(*level->folder, entry);
    }
    if (name.size() > kMaxNameBytes) {
      page_.Add(name, {});
      return absl::OkStatus();
    }
    if (entry.kind != Kind::kFile) return VisitFolder(level, entry, name);
    if (!MustOpen(entry, name)) {
      page_.Add(name, {.second_rank_path = SecondRankPath(*level, entry)});
      return absl::OkStatus();
    }
    if (IsShard(*level, entry)) return absl::OkStatus();
    const absl::Status problem = VisitFile(*level, entry, name);
    if (problem.ok() || !entry.format->IsOneTensorAsARule())
      return IsSkip(problem) && IsDataFile(*level, entry) ? absl::OkStatus() : problem;
    page_.Add(name, {.second_rank_path = SecondRankPath(*level, entry), .has_fault = true});
    return absl::OkStatus();
  }

  // A file of one tensor has its name whatever it holds.
  bool MustOpen(const Entry& entry, const std::string& name) const {
    return !entry.format->IsOneTensorAsARule() || !page_.StartWithin(name + '/').empty() ||
           query_.prefix == name + '/' ||
           (!query_.names_only && page_.FolderOf(name).empty() && page_.Wants(name));
  }

  // One file, and the links that are being followed from it.
  struct FileVisit {
    const Level& level;
    const Entry& entry;
    std::vector<KeyInFile> open_links = {};
    int64_t link_count = 0;
  };

  absl::Status VisitFile(const Level& level, const Entry& entry, const std::string& name) {
    const auto opened = resolver_.Open(*level.folder, entry.file_name);
    // Nothing says that a file of any name was meant to be served.
    if (const absl::Status error = ErrorOfOpening(opened);
        IsLasting(error) && entry.precedence == Precedence::kUnnamed)
      return MakeError(ErrorReason::kUnsupportedFormat, std::string(error.message()));
    if (!opened.ok() || !*opened) return opened.status();
    TS_ASSIGN_OR_RETURN(const format::ParsedFile file, resolver_.Parse(**opened, *entry.format));
    if (file.contents->From().empty() && file.contents->links().empty()) {
      return Error(ErrorReason::kUnsupportedFormat, "%s holds no tensors",
                   Quote(level.folder->path() + entry.file_name));
    }
    FileVisit visit{level, entry};
    return VisitGroup(visit, {file, level.folder->path(), ""}, name);
  }

  absl::Status VisitGroup(FileVisit& visit, const KeyInFile& group, const std::string& name) {
    const format::Contents& contents = *group.file.contents;
    const std::string start = group.key.empty() ? "" : group.key + '/';
    const std::string below = name + '/';
    const auto name_of = [&](std::string_view key) {
      return std::string(below).append(key.substr(start.size(), kMaxNameBytes));
    };
    const auto* bare = group.via.empty() && visit.entry.format->CanName(/*has_key=*/false)
                           ? group.item()
                           : nullptr;
    if (bare != nullptr) AddItem(visit, group, *bare, name);
    for (const auto& item : contents.From(std::string(start).append(page_.StartWithin(below)))) {
      if (&item == bare) continue;
      if (!item.key().starts_with(start) || page_.IsPast(name_of(item.key())) ||
          !page_.WantsBelow(below))
        break;
      AddItem(visit, group, item, name_of(item.key()));
    }
    for (const auto& [key, labels] : contents.GroupsFrom(start)) {
      if (!query_.shallow || !key.starts_with(start) || page_.IsPast(name_of(key))) break;
      if (!key.empty()) page_.AddGroup(name_of(key) + '/');
    }
    for (auto link = contents.links().lower_bound(start); link != contents.links().end(); ++link) {
      const std::string& key = link->first;
      if (!key.starts_with(start) || page_.IsPast(name_of(key))) break;
      TS_RETURN_IF_ERROR(
          VisitLink(visit, {group.file, group.folder, key, group.via}, name_of(key)));
    }
    return absl::OkStatus();
  }

  // Shards are opened, and linked tensors described, only for the names that stay.
  void AddItem(const FileVisit& visit, const KeyInFile& place, const format::Contents::Entry& item,
               const std::string& name) {
    if (!page_.Wants(name)) return;
    const Level& level = visit.level;
    ListedName found{.second_rank_path = SecondRankPath(level, visit.entry)};
    if (place.file.contents->ShardOf(item) == nullptr) {
      Precedence ignored{};
      const auto tensor = resolver_.TensorOf(*level.folder, visit.entry, place.file, item, ignored);
      if (IsSkip(tensor.status()) && level.skipped == Skipped::kLeaveOut) return;
      // Where arrays are not listed, one may claim the name unseen, which a look-up will tell.
      if (tensor.ok() && !query_.names_only && level.has_arrays && place.via.empty())
        found.info = InfoIfAtHand(*tensor, name);
      found.has_fault = !tensor.ok();
    }
    page_.Add(name, std::move(found));
  }

  absl::Status VisitLink(FileVisit& visit, const KeyInFile& link, const std::string& name) {
    if (name.size() > kMaxNameBytes || (!page_.Wants(name) && !page_.WantsBelow(name + '/')))
      return absl::OkStatus();
    TS_RETURN_IF_ERROR(StopScope::CheckWanted());
    if (++visit.link_count > kMaxLinksOfAFile)
      return Error(ErrorReason::kLimitExceeded, "its links lead over %d ways", kMaxLinksOfAFile);
    const absl::StatusOr<KeyInFile> target = resolver_.FollowLinks(link);
    if (!target.ok()) {
      if (!IsSkip(target.status()) || visit.level.skipped == Skipped::kInclude)
        page_.Add(name, {target.status()});
      return absl::OkStatus();
    }
    if (target->item() != nullptr) {
      AddItem(visit, *target, *target->item(), name);
      return absl::OkStatus();
    }
    const auto lies_in_target = [&](const KeyInFile& open) {
      return open.file.blob->description().fingerprint ==
                 target->file.blob->description().fingerprint &&
             (target->key.empty() || open.key.starts_with(target->key + '/'));
    };
    if (lies_in_target(link) || std::ranges::any_of(visit.open_links, lies_in_target))
      return absl::OkStatus();  // Links have led in a circle.
    page_.AddGroup(name + '/');
    visit.open_links.push_back(link);
    TS_RETURN_IF_ERROR(VisitGroup(visit, *target, name));
    visit.open_links.pop_back();
    return absl::OkStatus();
  }

  absl::Status VisitFolder(const LevelPointer& level, const Entry& entry, const std::string& name) {
    TS_ASSIGN_OR_RETURN(FolderPointer folder, resolver_.Enter(*level->folder, entry));
    if (folder == nullptr) return absl::OkStatus();
    const bool has_alias = entry.has_alias && level->scope != Scope::kStore;
    const bool is_store_by_own_name = has_alias && entry.store != nullptr;
    const bool has_arrays = level->has_arrays && !is_store_by_own_name;
    const auto array = resolver_.ReadArray(*folder);
    if (DetailsOf(array.status()).reason == ErrorReason::kOverloaded) return array.status();
    // A folder that cannot be looked into is no broken array.
    const bool is_array = array.ok() ? array->has_value() : Resolver::FormatOf(*folder) != nullptr;
    if (is_array && has_arrays && entry.kind != Kind::kRepository &&
        (!IsSkip(array.status()) || level->skipped == Skipped::kInclude)) {
      array.ok() ? AddArray(**array, name, folder->path())
                 : page_.Add(name, {array.status(), std::nullopt, folder->path()});
    }
    // Metadata that cannot be parsed may be a group's.
    const bool may_be_array =
        is_array && (absl::IsDataLoss(array.status()) || absl::IsResourceExhausted(array.status()));
    const std::string below = name + '/';
    if ((is_array && !may_be_array) || !page_.WantsBelow(below) ||
        (level->may_be_array && Resolver::FormatOf(*folder) == nullptr))
      return absl::OkStatus();
    if (is_store_by_own_name && level->has_arrays && level->skipped == Skipped::kInclude) {
      if (const absl::Status empty = Resolver::CheckStore(*folder, *entry.store); !empty.ok())
        page_.Add(below, {empty});
    }
    if (has_arrays && !is_array && !page_.FolderOf(below).empty() &&
        Resolver::FormatOf(*folder) != nullptr)
      page_.AddGroup(below);
    const auto inner = std::make_shared<Level>();
    inner->parent = level;
    inner->folder = std::move(folder);
    inner->prefix = below;
    inner->scope = may_be_array ? Scope::kStore : ScopeBelow(entry, level->scope);
    inner->skipped = has_alias ? Skipped::kLeaveOut : level->skipped;
    inner->has_arrays = has_arrays;
    inner->has_unnamed_files = level->has_unnamed_files && !has_alias;
    inner->may_be_array = may_be_array;
    Enqueue({below, inner});
    return absl::OkStatus();
  }

  void AddArray(const FoundTensor& array, const std::string& name, const std::string& path) {
    const format::ElementType* structure = array.array.tensor.structure.get();
    if (structure == nullptr)
      return page_.Add(name, {.info = InfoIfAtHand(array, name), .second_rank_path = path});
    for (const format::Field& field : structure->fields) {
      const std::string field_name = name + '/' + field.path;
      const absl::StatusOr<FoundTensor> tensor = array.FieldOf(field);
      page_.Add(field_name, {tensor.status(),
                             tensor.ok() ? InfoIfAtHand(*tensor, field_name) : std::nullopt, path});
    }
  }

  static std::string SecondRankPath(const Level& level, const Entry& entry) {
    return entry.format->rank != format::Rank::kFirst ? level.folder->path() + entry.file_name : "";
  }

  // Whether another file describes this one.
  bool IsDataFile(const Level& level, const Entry& entry) const {
    return std::ranges::any_of(level.entries->With(entry.label), [&](const Entry& other) {
      return other.format != nullptr && !other.format->data_suffix.empty() &&
             other.format->data_suffix == entry.format->suffixes.front() && Read(level, other).ok();
    });
  }

  // Whether an index lists this file's tensors under another name.
  bool IsShard(Level& level, const Entry& entry) const {
    if (entry.format->IsOneTensorAsARule() || entry.precedence >= Precedence::kWholeName ||
        std::ranges::count(level.entries->indexes, entry.label, &Entry::label) > 0)
      return false;
    for (Level* above = &level; above != nullptr; above = above->parent.get()) {
      std::call_once(above->reads_indexes, [&] {
        for (const Entry& index : above->entries->indexes) {
          const auto file = index.label.starts_with('.')
                                ? std::nullopt
                                : Read(*above, index).value_or(std::nullopt);
          if (file) above->indexes.push_back(file->contents);
        }
      });
      const std::string path =
          level.folder->path().substr(above->folder->path().size()) + entry.file_name;
      for (const format::ContentsPointer& index : above->indexes) {
        if (index->shards().contains(path)) return true;
      }
    }
    return false;
  }

  absl::StatusOr<std::optional<format::ParsedFile>> Read(const Level& level,
                                                         const Entry& entry) const {
    return resolver_.Read(*level.folder, entry.file_name, *entry.format);
  }

  const Catalog& catalog_;
  FolderMatch* const match_;
  const Resolver resolver_{catalog_};
  const ListQuery& query_;
  const Workers& waiters_;
  const size_t steps_at_once_;
  size_t folders_at_once_ = 1;
  PageNames page_;
  Mutex mutex_;
  std::multimap<std::string, Step> queue_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<PageNames::Names> WalkForNames(const Catalog& catalog, const ListQuery& query,
                                              size_t limit, Skipped skipped, const Workers& waiters,
                                              FolderMatch* match) {
  return ListingWalk(catalog, query, limit, waiters, match).Run(skipped);
}

std::vector<absl::Status> RunTogether(const Workers& waiters, size_t count,
                                      absl::FunctionRef<absl::Status(size_t)> work) {
  std::vector<absl::Status> outcomes(count);
  const absl::Status stop = waiters.ForEach(static_cast<int64_t>(count), [&](int64_t item) {
    outcomes[item] = work(item);
    return StopScope::CheckWanted();
  });
  for (size_t item = 0; item < count; ++item) {
    if (!stop.ok()) {
      outcomes[item] = stop;
    } else if (waiters.size() > 1 && DetailsOf(outcomes[item]).reason == ErrorReason::kOverloaded) {
      outcomes[item] = work(item);
    }
  }
  return outcomes;
}

}  // namespace tensorslice::server
