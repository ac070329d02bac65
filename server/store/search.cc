// A walk down the parts of a name. At each part, the rest of the name may be a key in a file.
#include "search.h"

#include <optional>
#include <utility>

#include "names.h"

namespace tensorslice::server {
namespace {

using format::Contents;
using format::Format;

// One step of the walk: `stem` is the next part, and `key` what follows its '/', if one does.
struct Place {
  const Folder& folder;
  std::string stem;
  std::optional<std::string_view> key;
  bool is_whole_name = false;  // If so, the part was a file's name, and `stem` is that file's.
};

class Searcher {
 public:
  Searcher(const Catalog& catalog, Reach reach)
      : catalog_(catalog), formats_(catalog.formats()), reach_(reach) {}

  SearchResult Search(std::string_view name) && {
    Descend(catalog_.mount().Root(), name.substr(catalog_.prefix().size()), std::nullopt);
    if (result_.claims.empty()) result_.claims = std::move(second_claims_);
    result_.is_stale = result_.claims.empty() && !stale_claims_.empty();
    if (result_.is_stale) result_.claims = std::move(stale_claims_);
    if (result_.claims.empty()) result_.claims = std::move(whole_name_claims_);
    return std::move(result_);
  }

 private:
  // `rest` is what is left of the name, if anything. `within` is the last alias on the way. Only a
  // repository may hold more of them, so that no name can lead very many ways.
  void Descend(const absl::StatusOr<std::unique_ptr<Folder>>& entered,
               std::optional<std::string_view> rest, std::optional<Alias::Kind> within) {
    if (!entered.ok()) return NoteObstacle(entered.status());
    if (*entered == nullptr) return;
    const Folder& folder = **entered;
    result_.visited.push_back(folder.path());
    if (!rest) return ClaimArray(folder);
    if (rest->empty()) return NoteGroup(folder);
    const auto after = [&](size_t bytes) {
      return bytes < rest->size() ? std::optional(rest->substr(bytes + 1)) : std::nullopt;
    };
    const std::string stem(rest->substr(0, rest->find('/')));
    if (!IsPlainPath(stem)) return;
    const Place place{folder, stem, after(stem.size())};
    const bool is_in_zarr = within && within != Alias::Kind::kHubRepository;
    // Where every guess costs a round trip, it takes the first claim that it meets on its way down.
    const bool is_blind = folder.IsBlindTo(stem);
    const bool is_narrow = reach_ == Reach::kFirstRank && !is_blind;
    const auto is_settled = [&] { return is_blind && HasFound(); };
    // A folder may allow look-ups and no listing. The probes have then had the last word.
    const auto listed = reach_ == Reach::kAnySpelling && !is_in_zarr
                            ? folder.ListAround(stem).value_or(nullptr)
                            : nullptr;
    if (!is_in_zarr && (listed != nullptr || reach_ != Reach::kAnySpelling)) {
      if (is_blind) folder.Anticipate(AllNamesFor(place));
      SearchFiles(place, listed.get(), is_narrow);
      if (!is_narrow) SearchByWholeName(place);
    }
    if (is_settled()) return;
    if (place.key || !is_narrow) Descend(folder.Enter(stem), place.key, within);
    if (is_in_zarr || is_narrow) return;
    for (const Alias& alias : AliasesFor(*rest, stem, listed.get())) {
      if (is_settled()) return;
      if (alias.kind == within || (is_blind && alias.kind == Alias::Kind::kHubRepository)) continue;
      const auto child = catalog_.Enter(folder, alias.kind, alias.file_name, result_.visited);
      if (listed != nullptr && alias.kind == Alias::Kind::kZarrFolder && child.ok() &&
          *child != nullptr)
        result_.skipped.Update(CheckZarrMetadata(**child));
      Descend(child, after(alias.label.size()), alias.kind);
    }
  }

  bool HasFound() const {
    return !result_.claims.empty() || !second_claims_.empty() || !whole_name_claims_.empty() ||
           result_.group;
  }

  std::vector<std::string> AllNamesFor(const Place& place) const {
    std::vector<std::string> names;
    if (formats_.Split(place.folder.path(), place.stem)) names.push_back(place.stem);
    for (const Format& format : formats_.rows()) {
      if (!format.CanName(place.key.has_value())) continue;
      for (std::string& name : formats_.FileNamesFor(place.folder.path(), place.stem, format))
        names.push_back(std::move(name));
    }
    return names;
  }

  void NoteGroup(const Folder& folder) {
    const auto group = catalog_.OpenGroup(folder);
    if (!group.ok()) return NoteObstacle(group.status());
    if (*group && !result_.group) result_.group = *group;
  }

  static std::vector<Alias> AliasesFor(std::string_view rest, const std::string& stem,
                                       const FolderContents* listed) {
    std::vector<Alias> aliases = Alias::AllFor(rest);
    if (listed == nullptr) return aliases;
    std::erase_if(aliases,
                  [](const Alias& alias) { return alias.kind != Alias::Kind::kHubRepository; });
    for (const FolderEntry& entry : listed->With(stem)) {
      if (entry.role == FolderEntry::Role::kArray && entry.alias)
        aliases.push_back({*entry.alias, stem, entry.file_name});
    }
    return aliases;
  }

  void NoteObstacle(const absl::Status& error) {
    (DetailsOf(error).reason == ErrorReason::kUnsupportedFormat ? result_.skipped
                                                                : result_.obstacle)
        .Update(error);
  }

  void ClaimArray(const Folder& folder) {
    auto array = catalog_.OpenArray(folder, result_.visited);
    if (!array.ok()) return NoteObstacle(array.status());
    if (*array) return second_claims_.push_back({folder.path(), **std::move(array)});
    if (CheckZarrMetadata(folder).ok())
      result_.hint = Quote(folder.path()) + " is a Zarr group, whose arrays have longer names";
  }

  void SearchFiles(const Place& place, const FolderContents* listed, bool is_narrow) {
    const Folder& folder = place.folder;
    deciding_index_ = nullptr;
    if (listed != nullptr) NoteForeignFile(place, *listed);
    for (const Format& format : formats_.rows()) {
      if (!format.CanName(place.key.has_value()) ||
          (is_narrow && format.rank != format::Rank::kFirst))
        continue;
      std::optional<FileId> previous;
      for (const std::string& name :
           listed ? NamesIn(*listed, place, format)
                  : formats_.FileNamesFor(folder.path(), place.stem, format)) {
        const auto file = folder.Open(name);
        result_.obstacle.Update(file.status());
        // Where the file system ignores case, both spellings find the same file.
        if (!file.ok() || !*file || std::exchange(previous, (*file)->id) == (*file)->id) continue;
        ParseAndSearch(place, name, format, **file);
      }
    }
  }

  // A file of data has no header, so its whole name leads through the file that describes it.
  void SearchByWholeName(const Place& place) {
    const auto split = formats_.Split(place.folder.path(), place.stem);
    if (!split || !split->format->CanName(place.key.has_value())) return;
    deciding_index_ = nullptr;
    const auto search = [&](const std::string& name, const Format& format) {
      const auto file = place.folder.Open(name);
      result_.obstacle.Update(file.status());
      if (file.ok() && *file)
        ParseAndSearch({place.folder, split->stem, place.key, true}, name, format, **file);
    };
    search(place.stem, *split->format);
    for (const Format& format : formats_.rows()) {
      if (whole_name_claims_.empty() && !format.data_suffix.empty() &&
          format.data_suffix == split->format->suffix)
        search(split->stem + format.suffix, format);
    }
  }

  void ParseAndSearch(const Place& place, const std::string& name, const Format& format,
                      const Folder::File& file) {
    const std::string& path = result_.visited.emplace_back(place.folder.path() + name);
    const absl::StatusOr<ParsedFile> parsed = catalog_.Parse(file.blob, format);
    if (parsed.ok()) return SearchFile(place, name, format, *parsed);
    if (format.naming != format::Naming::kStem) return NoteObstacle(parsed.status());
    ClaimsOf(place, format).push_back({path, parsed.status()});
  }

  void SearchFile(const Place& place, const std::string& name, const Format& format,
                  const ParsedFile& file) {
    const std::string path = place.folder.path() + name;
    const Contents& contents = *file.contents;
    const bool is_bare_key = format.naming == format::Naming::kEither && place.key == "";
    const Contents::Entry* entry = is_bare_key ? nullptr : contents.Find(place.key.value_or(""));
    if (entry == nullptr) {
      if (place.key && (place.key->empty() || place.key->ends_with('/'))) {
        const format::Labels* group =
            contents.LabelsOfGroup(place.key->substr(0, place.key->rfind('/')));
        if (group != nullptr && !result_.group) result_.group = *group;
      }
      if (contents.From().empty()) return;
      const std::string_view first = contents.From().front().key();
      const bool has_slash = format.naming != format::Naming::kEither || !first.empty();
      const std::string& part = place.is_whole_name ? name : place.stem;
      result_.hint = absl::StrFormat(
          "%s has names such as %s", Quote(path),
          Quote((catalog_.prefix() + place.folder.path() + part + (has_slash ? "/" : ""))
                    .append(first)));
    } else if (const std::string* shard = contents.ShardOf(*entry)) {
      deciding_index_ = file.contents;
      ClaimThroughIndex(place, path, *shard, format);
    } else if (!place.key && !format.data_suffix.empty()) {
      ClaimsOf(place, format).push_back({path, InDataFile(place, format, TensorOf(file, *entry))});
    } else if (deciding_index_ == nullptr || !deciding_index_->shards().contains(name)) {
      ClaimsOf(place, format).push_back({path, TensorOf(file, *entry)});
    }
  }

  void ClaimThroughIndex(const Place& place, const std::string& index_path,
                         const std::string& shard, const Format& format) {
    const auto damaged = [&](std::string_view problem) {
      return Error(ErrorReason::kDamagedFile, "%s puts key %s in the shard %s, which %s",
                   Quote(index_path), Quote(*place.key), Quote(shard), problem);
    };
    const auto file = IsPlainPath(shard) ? place.folder.OpenCompanion(shard)
                                         : damaged("is not within the index's directory");
    if (file.ok() && !*file) return stale_claims_.push_back({index_path, damaged("is missing")});
    result_.visited.push_back(place.folder.path() + shard);
    const auto parsed =
        file.ok() ? catalog_.Parse((*file)->blob, formats_.WithSuffix(format.shard_suffix))
                  : file.status();
    if (!parsed.ok()) return ClaimsOf(place, format).push_back({index_path, parsed.status()});
    const Contents::Entry* entry = parsed->contents->Find(*place.key);
    ClaimsOf(place, format)
        .push_back(
            {index_path, entry != nullptr ? TensorOf(*parsed, *entry) : damaged("lacks it")});
  }

  // Moves `tensor`, which one file describes, to the file that holds it.
  absl::StatusOr<FoundTensor> InDataFile(const Place& place, const Format& format,
                                         absl::StatusOr<FoundTensor> tensor) {
    TS_RETURN_IF_ERROR(tensor.status());
    const std::string name = std::string(place.stem).append(format.data_suffix);
    const std::string& path = result_.visited.emplace_back(place.folder.path() + name);
    const std::string claim =
        absl::StrFormat("%s describes %s in %s", Quote(tensor->file.blob->description().path),
                        tensor->stored.layout.spec.ToString(), Quote(path));
    TS_ASSIGN_OR_RETURN(const auto file, place.folder.OpenCompanion(name));
    if (!file) return Error(ErrorReason::kDamagedFile, "%s, which is missing", claim);
    // A look-up on a disk has just seen the description. A remote one may have remembered it.
    if (tensor->file.blob->is_far()) tensor->described_by.push_back(tensor->file.blob);
    TS_ASSIGN_OR_RETURN(tensor->file.blob, file->blob);
    const int64_t bytes = tensor->file.blob->description().size;
    if (bytes == tensor->stored.ExtentBytes()) return tensor;
    return Error(ErrorReason::kDamagedFile, "%s, which has %d bytes", claim, bytes);
  }

  std::vector<Claim>& ClaimsOf(const Place& place, const Format& format) {
    if (place.is_whole_name) return whole_name_claims_;
    return format.rank == format::Rank::kFirst ? result_.claims : second_claims_;
  }

  static std::vector<std::string> NamesIn(const FolderContents& listed, const Place& place,
                                          const Format& format) {
    std::vector<std::string> names;
    for (const FolderEntry& entry : listed.With(place.key ? place.stem + '/' : place.stem)) {
      if (entry.format == &format && entry.role != FolderEntry::Role::kFile)
        names.push_back(entry.file_name);
    }
    return names;
  }

  // Looks for a file in no format that the stem names, with its extension or without.
  void NoteForeignFile(const Place& place, const FolderContents& listed) {
    for (const std::string& start : {place.stem, place.stem + '.'}) {
      for (const FolderEntry& entry : listed.From(start)) {
        if (start == place.stem ? entry.label != start : !entry.label.starts_with(start)) break;
        if (!place.folder.IsForeignFile(entry)) continue;
        result_.skipped = format::WhyNotRead(place.folder.path() + entry.label);
        return;
      }
    }
  }

  const Catalog& catalog_;
  const format::FormatTable& formats_;
  const Reach reach_;
  SearchResult result_;
  ContentsPointer deciding_index_;    // It has the key, so its shards do not claim that.
  std::vector<Claim> second_claims_;  // These are of the second rank.
  std::vector<Claim> stale_claims_;   // These indexes' shards are gone, so any other claim wins.
  std::vector<Claim> whole_name_claims_;  // A file's whole name counts only if nothing else has it.
};

}  // namespace

SearchResult Search(const Catalog& catalog, std::string_view name, Reach reach) {
  return Searcher(catalog, reach).Search(name);
}

}  // namespace tensorslice::server
