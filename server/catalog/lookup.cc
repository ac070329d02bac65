// A look-up walks down the parts of a name. In each folder, the rest of the name may be a key in a
// file, or go on in a folder below.
#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "reader/text_length.h"
#include "resolver.h"
#include "tensorslice/internal/text.h"
#include "virtual_array.h"

namespace tensorslice::server {
namespace {

// Keeps the order of entries of one kind. With libstdc++ 12, clang warns of std::stable_sort.
void SortByKind(std::vector<Entry>& entries) {
  for (auto next = entries.begin(); next != entries.end(); ++next)
    std::rotate(std::ranges::upper_bound(entries.begin(), next, next->kind, {}, &Entry::kind), next,
                next + 1);
}

// Each is wider and slower than the one before.
enum class Pass : uint8_t {
  kFirstRank,    // Tries the likeliest names of those files.
  kEveryRank,    // Tries those of all files, stores and repositories.
  kAnySpelling,  // Lists each folder on the way.
  kForHint,      // Is kEveryRank, but has whole files described.
};

// The passes of one look-up, and what they have found.
class Lookup {
 public:
  // Where other keys of the same file will be wanted, it is best to describe `whole_files` at once.
  Lookup(const Catalog& catalog, Mount::Purpose purpose, bool whole_files = false)
      : catalog_(catalog),
        whole_files_(whole_files),
        resolver_(catalog, &visited, purpose),
        root_(catalog.mount().Root(purpose)) {}

  void Run(std::string_view name, Pass pass) {
    pass_ = pass;
    claims.clear();
    visited.clear();
    if (!root_.ok()) return NoteObstacle(root_.status());
    Descend(**root_, name.substr(catalog_.prefix().size()), Scope::kMount);
  }

  // Runs the passes that it takes to find a claim, if there is one.
  absl::Status Search(const std::string& name) {
    TS_RETURN_IF_ERROR(CheckName(name));
    for (const Pass pass : {Pass::kFirstRank, Pass::kEveryRank, Pass::kAnySpelling}) {
      Run(name, pass);
      if (!claims.empty() && (precedence != Precedence::kStaleIndex || pass != Pass::kFirstRank))
        break;
      if (IsBlocked()) return obstacle;
    }
    return absl::OkStatus();
  }

  // Returns the tensor of the one claim that Search has found.
  absl::StatusOr<FoundTensor> TakeTensor(const std::string& name,
                                         std::string_view expected_version) {
    if (claims.size() > 1) {
      return Error(ErrorReason::kNameConflict,
                   "both %s and %s claim the name %s: use a file's whole name, or rename one",
                   Quote(claims[0].path), Quote(claims[1].path), Quote(name));
    }
    TS_ASSIGN_OR_RETURN(FoundTensor found, std::move(claims[0].tensor));
    is_lasting = !NeedsCompleting(found.array.tensor);
    if (HasVariableText(found.array.tensor))
      TS_RETURN_IF_ERROR(MeasureText(found.array, expected_version, catalog_.caches()));
    if (found.array.tensor.virtual_layout != nullptr)
      TS_RETURN_IF_ERROR(
          WithContext(AssembleVirtual(catalog_, name, expected_version, found.array), Quote(name)));
    return found;
  }

  // Whether another pass would only parse the same header again, or wait for the same network.
  bool IsBlocked() const {
    return absl::IsResourceExhausted(obstacle) || absl::IsCancelled(obstacle) ||
           IsPassing(obstacle);
  }

  bool is_lasting = false;  // Whether the tensor that was taken depends on `visited` alone.

  // These three are of the last pass.
  std::vector<Claim> claims;  // Those that no other wins over.
  Precedence precedence = Precedence::kFirstRank;
  std::vector<std::string> visited;  // The claims depend on these folders and files alone.

  std::optional<format::Labels> group;  // A name that ends in '/' may be a group's.
  absl::Status obstacle;    // Why some place that might hold the name could not be searched.
  absl::Status skipped;     // Why a file that seems to be meant is not served.
  std::string hint;         // Names a file that would hold the name, if it had the key.
  absl::Status unreadable;  // Why a link, or what is named like a format, holds nothing.
  const absl::Time began = absl::Now();

 private:
  // What is known of the files of one folder so far.
  struct FilesSeen {
    format::ContentsPointer
        deciding_index;  // An index that has the key. Its shards do not claim it.
    std::string last_name;
    FileId last_id;
  };

  void Descend(const Folder& folder, std::string_view rest, Scope scope) {
    visited.push_back(folder.path());
    if (rest.empty()) return NoteGroup(folder);
    if (pass_ >= Pass::kAnySpelling && scope != Scope::kStore) SearchIndex(folder, rest);
    const std::string part(rest.substr(0, rest.find('/')));
    if (!IsPlainPath(part)) return;
    const bool is_unlisted = folder.IsUnlisted(part);
    FilesSeen seen;
    for (const Entry& entry : EntriesFor(folder, part, rest, scope, is_unlisted)) {
      std::optional<std::string_view> key;
      if (entry.label.size() < rest.size()) key = rest.substr(entry.label.size() + 1);
      if (entry.may_be_link) unreadable.Update(Resolver::LeadsToFolder(folder, entry).status());
      if (entry.kind == Entry::Kind::kFile) {
        if (claims.empty() || entry.precedence <= precedence) SearchFile(folder, entry, key, seen);
        continue;
      }
      // Where every guess costs a round trip, the first claim on the way down counts.
      if (is_unlisted && (group || (!claims.empty() && precedence != Precedence::kStaleIndex)))
        return;
      const absl::StatusOr<FolderPointer> child = resolver_.Enter(folder, entry);
      NoteObstacle(child.status());
      if (!child.ok() || *child == nullptr) continue;
      if (pass_ == Pass::kAnySpelling && entry.kind == Entry::Kind::kStore) {
        const absl::Status bare = Resolver::CheckStore(**child, *entry.store);
        skipped.Update(bare);
        unreadable.Update(bare);
      }
      if (whole_files_ && pass_ == Pass::kAnySpelling && scope == Scope::kStore && !key &&
          !is_unlisted)
        unreadable.Update(
            Resolver::CheckStore(**child, format::FormatTable::folder_rows().front()));
      if (!key || (pass_ >= Pass::kAnySpelling && entry.kind != Entry::Kind::kRepository))
        ClaimArray(**child, key);
      if (key) Descend(**child, *key, ScopeBelow(entry, scope));
    }
  }

  std::vector<Entry> EntriesFor(const Folder& folder, const std::string& part,
                                std::string_view rest, Scope scope, bool is_unlisted) {
    EntryGuesser guesses{catalog_.formats(), folder.path(), part, part.size() < rest.size()};
    const bool has_files = CountsIn(scope, Entry::Kind::kFile);
    // Guesses that are all asked for at once cost no more than few.
    if (pass_ == Pass::kFirstRank && !is_unlisted) {
      guesses.AddFiles(format::Rank::kFirst);
      if (guesses.has_key) guesses.AddOwnFolder();
      return std::move(guesses.entries);
    }
    if (has_files && pass_ == Pass::kAnySpelling) {
      AddListed(folder, guesses);
    } else if (has_files) {
      guesses.AddFiles(format::Rank::kThird);
      guesses.AddStores();
    }
    if (has_files) guesses.AddWholeName(/*of_any_file=*/pass_ >= Pass::kAnySpelling);
    guesses.AddOwnFolder();
    if (!is_unlisted && CountsIn(scope, Entry::Kind::kRepository)) guesses.AddRepositories(rest);
    SortByKind(guesses.entries);
    if (is_unlisted) {
      std::vector<std::string> files;
      for (const Entry& entry : guesses.entries) {
        if (entry.kind == Entry::Kind::kFile) files.push_back(entry.file_name);
      }
      folder.Anticipate(files);
    }
    return std::move(guesses.entries);
  }

  // A folder may allow look-ups and no listing. The guesses have then had the last word.
  void AddListed(const Folder& folder, EntryGuesser& guesses) {
    const Children children = folder.ListAround(guesses.part).value_or(nullptr);
    const auto listed =
        children ? resolver_.EntriesOf(folder, children).value_or(nullptr) : nullptr;
    if (listed == nullptr) return;
    for (const Entry& entry : listed->With(guesses.part)) {
      if (entry.format != nullptr ? entry.format->CanName(guesses.has_key)
                                  : entry.store != nullptr && entry.kind != Entry::Kind::kFolder)
        guesses.entries.push_back(entry);
    }
    // A file in no format may be meant, with its extension or without.
    for (const auto alike : {listed->With(guesses.part), listed->From(guesses.part + '.')}) {
      for (const Entry& entry : alike) {
        if (entry.label != guesses.part && !entry.label.starts_with(guesses.part + '.')) break;
        if (entry.kind != Entry::Kind::kUnserved) continue;
        if (absl::Status why = Resolver::WhyUnserved(folder, entry); !why.ok()) {
          skipped = std::move(why);
          return;
        }
      }
    }
  }

  void SearchFile(const Folder& folder, const Entry& entry, std::optional<std::string_view> key,
                  FilesSeen& seen) {
    const auto opened = resolver_.Open(folder, entry.file_name);
    // A web server answers for a folder too, with a denial or a page, when it is asked for a file.
    const bool may_be_folder = entry.format->rank == format::Rank::kUnnamed &&
                               entry.file_name.find('.') == std::string::npos &&
                               folder.IsUnlisted(entry.label);
    if (may_be_folder && IsLasting(ErrorOfOpening(opened))) return;
    NoteObstacle(opened.status());
    if (!opened.ok() || !*opened) return;
    // Where the file system ignores case, two spellings find the same file.
    const FileId& id = (*opened)->id;
    if (id && id == seen.last_id && absl::EqualsIgnoreCase(entry.file_name, seen.last_name)) return;
    seen.last_id = id;
    seen.last_name = entry.file_name;

    const std::string path = folder.path() + entry.file_name;
    const format::Naming naming = entry.format->naming;
    const bool may_be_group = key && (key->empty() || key->ends_with('/'));
    const std::string_view asked =
        may_be_group ? key->substr(0, key->rfind('/')) : key.value_or("");
    const auto file = resolver_.Parse(**opened, *entry.format,
                                      {asked, pass_ < Pass::kAnySpelling && !whole_files_});
    if (!file.ok() && entry.format->IsOneTensorAsARule()) {
      if (!key) return AddClaim({path, file.status()}, entry.precedence);
      if (naming == format::Naming::kStemOrKeys &&
          (!IsLasting(file.status()) || absl::IsDataLoss(file.status())))
        NoteObstacle(file.status());
      return;
    }
    if (may_be_folder && IsSkip(file.status())) return;
    if (!file.ok()) {
      if (entry.format->rank != format::Rank::kUnnamed) unreadable.Update(file.status());
      return NoteObstacle(file.status());
    }

    const format::Contents& contents = *file->contents;
    if (contents.LinkOnTheWayTo(asked) != nullptr)
      return SearchLinked({*file, folder.path(), std::string(asked)}, may_be_group, path,
                          entry.precedence);
    const bool is_bare_key = entry.format->CanName(/*has_key=*/false) && key == "";
    if (const auto* item = is_bare_key ? nullptr : contents.Find(key.value_or(""))) {
      if (contents.ShardOf(*item) != nullptr) {
        seen.deciding_index = file->contents;
      } else if (seen.deciding_index && entry.precedence < Precedence::kWholeName &&
                 seen.deciding_index->shards().contains(entry.file_name)) {
        return;
      }
      Precedence level = entry.precedence;
      absl::StatusOr<FoundTensor> tensor = resolver_.TensorOf(folder, entry, *file, *item, level);
      return AddClaim({path, std::move(tensor)}, level);
    }
    if (const auto* labels = may_be_group ? contents.LabelsOfGroup(asked) : nullptr;
        labels != nullptr && !group)
      group = *labels;
    if (contents.From().empty()) return;
    const auto members = contents.From(std::string(asked) + '/');
    const bool has_members =
        !members.empty() && members.front().key().starts_with(std::string(asked) + '/');
    const std::string_view first = (has_members ? members : contents.From()).front().key();
    const bool has_slash = naming == format::Naming::kStemAndKey || !first.empty();
    hint = absl::StrFormat(
        "%s has names such as %s", Quote(path),
        Quote((catalog_.prefix() + folder.path() + entry.label + (has_slash ? "/" : ""))
                  .append(first)));
  }

  void SearchIndex(const Folder& folder, std::string_view key) {
    const auto index = resolver_.ReadIndex(folder);
    NoteObstacle(index.status());
    if (!index.ok() || !*index) return;
    const KeyInFile place{**index, folder.path(), std::string(key)};
    if (place.item() != nullptr)
      AddClaim({place.file.blob->description().path, Resolver::TensorAt(place)},
               Precedence::kSecondRank);
  }

  void SearchLinked(KeyInFile start, bool is_for_group, const std::string& path, Precedence level) {
    const absl::StatusOr<KeyInFile> place = resolver_.FollowLinks(std::move(start));
    if (!place.ok())
      return is_for_group ? NoteObstacle(place.status()) : AddClaim({path, place.status()}, level);
    if (is_for_group && place->group() != nullptr && !group) group = *place->group();
    if (!is_for_group && place->item() != nullptr)
      AddClaim({path, Resolver::TensorAt(*place)}, level);
  }

  void ClaimField(const Folder& folder, const FoundTensor& array,
                  std::optional<std::string_view> key) {
    const format::StoredTensor& structures = array.array.tensor;
    if (key == "" && !group) group = structures.LabelsOfStructure();
    hint = absl::StrFormat("%s is an array of structures, with fields such as %s",
                           Quote(folder.path()), Quote(structures.structure->fields.front().path));
    for (const format::Field& field : structures.structure->fields) {
      if (key == field.path)
        AddClaim({folder.path(), array.FieldOf(field)}, Precedence::kSecondRank);
    }
  }

  // With a key, only a field of structures can be meant.
  void ClaimArray(const Folder& folder, std::optional<std::string_view> key) {
    visited.push_back(folder.path());
    auto array = resolver_.ReadArray(folder);
    if (array.ok() && *array && (*array)->array.tensor.structure != nullptr)
      return ClaimField(folder, **array, key);
    if (key && (array.ok() || IsLasting(array.status()))) return;
    if (!array.ok()) return NoteObstacle(array.status());
    if (*array) return AddClaim({folder.path(), **std::move(array)}, Precedence::kSecondRank);
    if (const format::FolderFormat* format = Resolver::FormatOf(folder)) {
      hint = absl::StrFormat("%s is a %s group, whose arrays have longer names",
                             Quote(folder.path()), format->name);
    }
  }

  void AddClaim(Claim claim, Precedence level) {
    if (!claims.empty() && level > precedence) return;
    if (std::exchange(precedence, level) > level) claims.clear();
    claims.push_back(std::move(claim));
  }

  void NoteGroup(const Folder& folder) {
    const auto labels = resolver_.ReadGroup(folder);
    NoteObstacle(labels.status());
    if (labels.ok() && !group) group = *labels;
  }

  // A want of memory comes before other obstacles, since the caller may then try again.
  void NoteObstacle(const absl::Status& error) {
    if (error.ok()) return;
    if (absl::IsResourceExhausted(error) && !absl::IsResourceExhausted(obstacle)) obstacle = error;
    (IsSkip(error) ? skipped : obstacle).Update(error);
  }

  const Catalog& catalog_;
  const bool whole_files_;
  const Resolver resolver_;
  const absl::StatusOr<FolderPointer> root_;
  Pass pass_ = Pass::kFirstRank;
};

// Says why nothing claims `name`, which may be a file's stem.
absl::Status ExplainMiss(const std::string& name, Lookup& lookup) {
  TS_RETURN_IF_ERROR(lookup.obstacle);
  const absl::Status skipped = lookup.skipped;
  lookup.Run(name + '/', Pass::kForHint);
  TS_RETURN_IF_ERROR(lookup.obstacle);
  if (lookup.hint.empty() && !IsPlainPath(name)) {
    return Error(ErrorReason::kInvalidName,
                 "the name %s is not a path within the data directory: a part of it is empty, '.' "
                 "or '..', or has a NUL",
                 Quote(name));
  }
  const std::string hint = lookup.hint.empty() ? std::string(skipped.message()) : lookup.hint;
  return Error(ErrorReason::kNotFound, "no tensor is named %s%s%s", Quote(name),
               hint.empty() ? "" : "; ", hint);
}

struct ClosedTensor {
  FoundTensor found;
  std::optional<Trail> trail;
};

// A finder of remote chunks remembers what one call has read.
bool OutlastsItsCall(const StoredArray& array) {
  return array.file->open_file() == nullptr && !array.file->description().is_fleeting &&
         (array.folder == nullptr ||
          (!array.folder->is_far() && array.folder->open_file() == nullptr));
}

// A look-up that finds a file unlike its listing has taught the mount better.
template <typename LookUp>
auto AgainIfOutdated(LookUp look_up) {
  auto found = look_up();
  return DetailsOf(found.status()).reason == ErrorReason::kSourceChanged ? look_up()
                                                                         : std::move(found);
}

}  // namespace

absl::StatusOr<FoundTensor> Catalog::Find(const std::string& name, Mount::Purpose purpose,
                                          std::string_view expected_version) const {
  return AgainIfOutdated([&] { return FindOnce(name, purpose, expected_version); });
}

absl::StatusOr<FoundTensor> Catalog::FindOnce(const std::string& name, Mount::Purpose purpose,
                                              std::string_view expected_version) const {
  Lookup lookup(*this, purpose);
  TS_RETURN_IF_ERROR(lookup.Search(name));
  if (lookup.claims.empty()) return ExplainMiss(name, lookup);
  TS_ASSIGN_OR_RETURN(FoundTensor found, lookup.TakeTensor(name, expected_version));
  if (lookup.is_lasting && purpose == Mount::Purpose::kRead)
    recent_names_.Remember(name, found.array, lookup.visited, lookup.began);
  return found;
}

absl::StatusOr<StoredArray> Catalog::FindToRead(const std::string& name,
                                                std::string_view version) const {
  std::optional<StoredArray> recent = recent_names_.Find(name, nullptr);
  if (recent && (version.empty() || version == recent->version)) return *std::move(recent);
  TS_ASSIGN_OR_RETURN(FoundTensor found, Find(name, Mount::Purpose::kRead, version));
  TS_RETURN_IF_ERROR(found.CheckVersion(name, version));
  return std::move(found.array);
}

absl::StatusOr<std::optional<FoundTensor>> Catalog::FindClosed(const std::string& name,
                                                               std::string_view version,
                                                               bool may_lack) const {
  return AgainIfOutdated([&] { return FindClosedOnce(name, version, may_lack); });
}

// A tensor that is known by its version needs no check here, since reading it confirms its file.
absl::StatusOr<std::optional<FoundTensor>> Catalog::FindClosedOnce(const std::string& name,
                                                                   std::string_view version,
                                                                   bool may_lack) const {
  constexpr int64_t kBytesOfATensor = 2048;
  const std::string key = absl::StrFormat("%p closed %s", this, name);
  const auto kept = caches_.headers.Find<ClosedTensor>(key);
  if (kept != nullptr && (version.empty() ? kept->trail && kept->trail->Holds()
                                          : kept->found.array.version == version))
    return kept->found;

  Lookup lookup(*this, Mount::Purpose::kRead, /*whole_files=*/true);
  TS_RETURN_IF_ERROR(lookup.Search(name));
  if (lookup.claims.empty()) {
    if (may_lack && lookup.obstacle.ok() && lookup.unreadable.ok()) return std::nullopt;
    if (may_lack && lookup.obstacle.ok())
      return MakeError(ErrorReason::kDamagedFile, std::string(lookup.unreadable.message()));
    return ExplainMiss(name, lookup);
  }
  TS_ASSIGN_OR_RETURN(FoundTensor found, lookup.TakeTensor(name, version));
  TS_RETURN_IF_ERROR(found.CheckVersion(name, version));
  StoredArray& array = found.array;
  array.file = mount_.WithoutDescriptor(std::move(array.file));
  if (!lookup.is_lasting || !OutlastsItsCall(array)) return found;
  const auto keep = [&](const Cache::Reserve& reserve) -> absl::StatusOr<ClosedTensor> {
    ClosedTensor closed{found,
                        Trail::Of(recent_names_.root(), lookup.visited, *array.file, lookup.began)};
    TS_RETURN_IF_ERROR(
        reserve(kBytesOfATensor + (closed.trail ? closed.trail->MemoryBytes() : 0) +
                (array.tensor.labels != nullptr ? array.tensor.labels->MemoryBytes() : 0)));
    return closed;
  };
  caches_.headers.Get<ClosedTensor>(
                     key, [](const ClosedTensor& /*old*/) { return false; }, keep)
      .IgnoreError();
  return found;
}

absl::StatusOr<format::Labels> Catalog::LabelsOfGroup(std::string name) const {
  if (!name.empty() && !name.ends_with('/')) name += '/';
  if (name != prefix_) TS_RETURN_IF_ERROR(CheckName(name));
  Lookup lookup(*this, Mount::Purpose::kDescribe);
  for (const Pass pass : {Pass::kEveryRank, Pass::kAnySpelling}) {
    if (!lookup.group && !lookup.IsBlocked()) lookup.Run(name, pass);
  }
  if (lookup.group && lookup.group->attributes) return *lookup.group;
  if (lookup.group) {
    return Error(ErrorReason::kLimitExceeded, "the attributes of %s pass the limit of %s",
                 Quote(name), FormatBytes(kMaxAttributeBytes));
  }
  TS_RETURN_IF_ERROR(lookup.obstacle);
  return Error(ErrorReason::kNotFound, "no group or file with attributes is named %s", Quote(name));
}

absl::StatusOr<std::vector<Claim>> Catalog::ClaimsAgainstUpload(const std::string& name) const {
  Lookup lookup(*this, Mount::Purpose::kDescribe);
  lookup.Run(name, Pass::kFirstRank);
  if (absl::IsResourceExhausted(lookup.obstacle)) return lookup.obstacle;
  return std::move(lookup.claims);
}

}  // namespace tensorslice::server
