#include "catalog.h"

#include <optional>
#include <utility>

#include "names.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

using format::Contents;
using format::Format;

// Any file can be named as a shard, so one path may be parsed in two ways.
std::string CacheKeyOf(const std::string& path, const Format& format) {
  return absl::StrFormat("%d %s", &format - format::Formats().data(), path);
}

absl::StatusOr<FoundTensor> TensorOf(const ParsedFile& file, const Contents::Entry& entry) {
  const absl::StatusOr<format::StoredTensor> stored = file.contents->TensorOf(entry);
  if (stored.ok()) return FoundTensor{file, *stored};
  return WithContext(stored.status(), absl::StrFormat("key %s of %s", Quote(entry.key()),
                                                      Quote(file.blob->description().path)));
}

// Returns no value if there is no such file.
absl::StatusOr<std::optional<Folder::File>> OpenBelow(const Folder& folder,
                                                      const std::string& path) {
  const size_t slash = path.find('/');
  if (slash == std::string::npos) return folder.Open(path);
  TS_ASSIGN_OR_RETURN(const auto child, folder.Enter(path.substr(0, slash)));
  return child != nullptr ? OpenBelow(*child, path.substr(slash + 1)) : std::nullopt;
}

// One walk down the parts of a name. At each part but the last, the rest of the name may be a key.
class Searcher {
 public:
  Searcher(const Catalog& catalog, bool in_any_spelling)
      : catalog_(catalog), in_any_spelling_(in_any_spelling) {}

  SearchResult Search(std::string_view name) && {
    result_.obstacle.Update(Walk(name));
    if (result_.claims.empty()) result_.claims = std::move(stale_claims_);
    return std::move(result_);
  }

 private:
  absl::Status Walk(std::string_view rest) {
    TS_ASSIGN_OR_RETURN(std::unique_ptr<Folder> folder, catalog_.mount().Root());
    while (folder != nullptr) {
      const std::string stem(rest.substr(0, rest.find('/')));
      if (!IsPlainPath(stem)) break;
      result_.visited.push_back(folder->path());
      const bool has_key = stem.size() < rest.size();
      rest.remove_prefix(stem.size() + (has_key ? 1 : 0));
      SearchFolder(*folder, stem, has_key, rest);
      if (!has_key) break;
      TS_ASSIGN_OR_RETURN(folder, folder->Enter(stem));
    }
    return absl::OkStatus();
  }

  void SearchFolder(const Folder& folder, const std::string& stem, bool has_key,
                    std::string_view key) {
    deciding_index_ = nullptr;
    std::shared_ptr<const FolderContents> listed;
    if (in_any_spelling_) {
      // A folder may allow look-ups and no listing. The probes have then had the last word.
      listed = folder.List(Folder::Purpose::kLookUp).value_or(nullptr);
      if (listed == nullptr) return;
      NoteSkippedFile(folder, *listed, stem);
    }
    for (const Format& format : format::Formats()) {
      if (format.has_keys != has_key) continue;
      std::optional<FileId> previous;
      for (const std::string& name :
           listed ? NamesIn(*listed, stem, format) : format::FileNamesFor(stem, format)) {
        const auto file = folder.Open(name);
        result_.obstacle.Update(file.status());
        // Where the file system ignores case, both spellings find the same file.
        if (!file.ok() || !*file || std::exchange(previous, (*file)->id) == (*file)->id) continue;
        result_.visited.push_back(folder.path() + name);
        const absl::StatusOr<ParsedFile> parsed = catalog_.Parse((*file)->blob, format);
        if (parsed.ok()) {
          SearchFile(folder, stem, name, format, *parsed, key);
        } else if (has_key) {
          result_.obstacle.Update(parsed.status());
        } else {
          result_.claims.push_back({folder.path() + name, parsed.status()});
        }
      }
    }
  }

  void SearchFile(const Folder& folder, const std::string& stem, const std::string& name,
                  const Format& format, const ParsedFile& file, std::string_view key) {
    const Contents& contents = *file.contents;
    const Contents::Entry* entry = contents.Find(key);
    if (entry == nullptr) {
      if (contents.From().empty()) return;
      result_.hint = absl::StrFormat(
          "%s has names such as %s", Quote(folder.path() + name),
          Quote((folder.path() + stem + '/').append(contents.From().front().key())));
    } else if (const std::string* shard = contents.ShardOf(*entry)) {
      deciding_index_ = file.contents;
      ClaimThroughIndex(folder, folder.path() + name, *shard,
                        format::FormatWithSuffix(format.shard_suffix), key);
    } else if (deciding_index_ == nullptr || !deciding_index_->shards().contains(name)) {
      result_.claims.push_back({folder.path() + name, TensorOf(file, *entry)});
    }
  }

  void ClaimThroughIndex(const Folder& folder, const std::string& index_path,
                         const std::string& shard, const Format& shard_format,
                         std::string_view key) {
    const auto damaged = [&](std::string_view problem) {
      return Error(ErrorReason::kDamagedFile, "%s puts key %s in the shard %s, which %s",
                   Quote(index_path), Quote(key), Quote(shard), problem);
    };
    const auto file = IsPlainPath(shard) ? OpenBelow(folder, shard)
                                         : damaged("is not within the index's directory");
    if (file.ok() && !*file) return stale_claims_.push_back({index_path, damaged("is missing")});
    result_.visited.push_back(folder.path() + shard);
    const auto parsed = file.ok() ? catalog_.Parse((*file)->blob, shard_format) : file.status();
    if (!parsed.ok()) return result_.claims.push_back({index_path, parsed.status()});
    const Contents::Entry* entry = parsed->contents->Find(key);
    result_.claims.push_back(
        {index_path, entry != nullptr ? TensorOf(*parsed, *entry) : damaged("lacks it")});
  }

  static std::vector<std::string> NamesIn(const FolderContents& listed, const std::string& stem,
                                          const Format& format) {
    const std::string label = format.has_keys ? stem + '/' : stem;
    std::vector<std::string> names;
    for (const FolderEntry& entry : listed.From(label)) {
      if (entry.label != label) break;
      if (entry.format == &format) names.push_back(entry.file_name);
    }
    return names;
  }

  // Looks for a file in no format that `stem` names, with its extension or without.
  void NoteSkippedFile(const Folder& folder, const FolderContents& listed,
                       const std::string& stem) {
    for (const std::string& start : {stem, stem + '.', stem + '/'}) {
      for (const FolderEntry& entry : listed.From(start)) {
        if (start == stem ? entry.label != stem : !entry.label.starts_with(start)) break;
        if (!folder.IsSkipped(entry)) continue;
        result_.skipped = format::WhyNotRead(folder.path() + entry.label);
        return;
      }
    }
  }

  const Catalog& catalog_;
  const bool in_any_spelling_;
  SearchResult result_;
  ContentsPointer deciding_index_;   // It has the key, so its shards do not claim that.
  std::vector<Claim> stale_claims_;  // These indexes' shards are gone, so any other claim wins.
};

// Says why nothing claims `name`. `as_stem` is what a search with a '/' after it found.
absl::Status ExplainMiss(std::string_view name, const SearchResult& result,
                         const SearchResult& as_stem) {
  TS_RETURN_IF_ERROR(result.obstacle);
  TS_RETURN_IF_ERROR(as_stem.obstacle);
  std::string hint = as_stem.hint.empty() ? result.hint : as_stem.hint;
  if (hint.empty() && !IsPlainPath(name)) {
    return Error(ErrorReason::kInvalidName,
                 "the name %s is not a path within the data directory: a part of it is empty, '.' "
                 "or '..', or has a NUL",
                 Quote(name));
  }
  if (hint.empty() && format::SplitFileName(name)) hint = "names leave out the file's extension";
  if (hint.empty()) hint = std::string(result.skipped.message());
  return Error(ErrorReason::kNotFound, "no tensor is named %s%s%s", Quote(name),
               hint.empty() ? "" : "; ", hint);
}

}  // namespace

SearchResult Catalog::Search(std::string_view name, bool in_any_spelling) const {
  return Searcher(*this, in_any_spelling).Search(name);
}

absl::StatusOr<FoundTensor> Catalog::Find(std::string_view name) const {
  TS_RETURN_IF_ERROR(CheckName(name));
  SearchResult result = Search(name);
  const absl::Status obstacle = result.obstacle;
  // Searching again would only parse the same header again.
  if (result.claims.empty() && absl::IsResourceExhausted(obstacle)) return obstacle;
  if (result.claims.empty()) result = Search(name, /*in_any_spelling=*/true);
  result.obstacle.Update(obstacle);
  if (result.claims.empty()) return ExplainMiss(name, result, Search(std::string(name) + '/'));
  if (result.claims.size() > 1) {
    return Error(ErrorReason::kNameConflict, "both %s and %s claim the name %s: rename one",
                 Quote(result.claims[0].path), Quote(result.claims[1].path), Quote(name));
  }
  TS_ASSIGN_OR_RETURN(FoundTensor found, std::move(result.claims.front().tensor));
  found.visited = std::move(result.visited);
  return found;
}

// What is wrong within the file is cached too. A failure to read it, or to get memory, is not.
absl::StatusOr<ParsedFile> Catalog::Parse(const absl::StatusOr<BlobPointer>& blob,
                                          const Format& format) const {
  struct Header {
    std::string fingerprint;
    absl::StatusOr<Contents> contents;
  };
  TS_RETURN_IF_ERROR(blob.status());
  const Blob::Description& file = (*blob)->description();
  const auto parse = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Header> {
    const std::string quoted = Quote(file.path);
    absl::Status failure;
    const auto note = [&](absl::Status status) {
      failure.Update(status);
      return status;
    };
    absl::StatusOr<Contents> contents =
        format.read({file.size,
                     [&](int64_t offset, std::span<std::byte> out) {
                       return note((*blob)->ReadAt(offset, out));
                     },
                     [&](int64_t bytes) { return note(WithContext(reserve(bytes), quoted)); }});
    TS_RETURN_IF_ERROR(failure);
    TS_RETURN_IF_ERROR((*blob)->Verify());
    return Header{file.fingerprint, std::move(contents)};
  };
  const auto is_current = [&](const Header& kept) { return kept.fingerprint == file.fingerprint; };
  TS_ASSIGN_OR_RETURN(const auto header,
                      cache_.Get<Header>(CacheKeyOf(file.path, format), is_current, parse));
  if (!header->contents.ok()) return WithContext(header->contents.status(), Quote(file.path));
  return ParsedFile{*blob, ContentsPointer(header, &*header->contents)};
}

void Catalog::Forget(const std::string& path, const Format& format) const {
  cache_.Erase(CacheKeyOf(path, format));
}

absl::Status CheckVersion(std::string_view name, const ParsedFile& file, std::string_view wanted) {
  if (wanted.empty() || wanted == file.version()) return absl::OkStatus();
  return Error(
      ErrorReason::kVersionMismatch, "%s has version %s, not %s%s", Quote(name),
      Quote(file.version()), Quote(wanted),
      file.is_upload() ? "" : "; if replicas hold copies of its file, start each with --immutable");
}

}  // namespace tensorslice::server
