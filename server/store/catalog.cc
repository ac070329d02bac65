#include "catalog.h"

#include <algorithm>
#include <optional>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

using Spellings = Catalog::Spellings;
using FilePointer = std::shared_ptr<const OpenFile>;

// The tensor `key` of a file whose contents are sound and have that key.
absl::StatusOr<FoundTensor> TensorOf(const FilePointer& file, std::string_view key) {
  const absl::StatusOr<format::StoredTensor>& stored = file->contents()->tensors.find(key)->second;
  if (stored.ok()) return FoundTensor{file, *stored};
  return WithContext(stored.status(),
                     absl::StrFormat("key %s of %s", Quote(key), Quote(file->file().name())));
}

// One walk down the parts of a name. At each part but the last, the rest of the name may be a key.
class Searcher {
 public:
  Searcher(const Tree& tree, OpenFiles& files, Spellings spellings)
      : tree_(tree), files_(files), spellings_(spellings) {}

  Findings Search(std::string_view name) && {
    findings_.obstacle.Update(Walk(name));
    if (findings_.claims.empty()) findings_.claims = std::move(stale_claims_);
    return std::move(findings_);
  }

 private:
  struct Candidate {
    std::string file_name;
    io::FileStatus entry;
    absl::StatusOr<FilePointer> file;  // If there is one, its contents are sound.
  };

  absl::Status Walk(std::string_view rest) {
    TS_ASSIGN_OR_RETURN(std::optional<Directory> directory, tree_.Root());
    while (directory) {
      const std::string stem(rest.substr(0, rest.find('/')));
      if (!IsPlainPath(stem)) break;
      if (spellings_ == Spellings::kAll) NoteSkippedFile(*directory, stem);
      if (stem.size() == rest.size()) {
        SearchFiles(*directory, stem);
        break;
      }
      rest.remove_prefix(stem.size() + 1);
      SearchKeys(*directory, stem, rest);
      TS_ASSIGN_OR_RETURN(directory, tree_.Enter(*directory, stem));
    }
    return absl::OkStatus();
  }

  void SearchFiles(const Directory& directory, const std::string& stem) {
    for (const FileKind kind : {FileKind::kUpload, FileKind::kNpy}) {
      for (const Candidate& candidate : Candidates(directory, stem, kind)) {
        AddClaim(directory, candidate,
                 candidate.file.ok() ? TensorOf(*candidate.file, "") : candidate.file.status());
      }
    }
  }

  void SearchKeys(const Directory& directory, const std::string& stem, std::string_view key) {
    FilePointer deciding_index;
    for (const FileKind kind : {FileKind::kShardIndex, FileKind::kSafetensors}) {
      for (const Candidate& candidate : Candidates(directory, stem, kind)) {
        if (!candidate.file.ok()) {
          findings_.obstacle.Update(candidate.file.status());
          continue;
        }
        const FilePointer& file = *candidate.file;
        const FileContents& contents = *file->contents();
        if (const auto shard = contents.shard_of.find(key); shard != contents.shard_of.end()) {
          deciding_index = file;
          ClaimThroughIndex(directory, candidate, shard->second, key);
        } else if (!contents.tensors.contains(key)) {
          Hint(directory.path() + stem, *file);
        } else if (!deciding_index ||
                   !deciding_index->contents()->shards.contains(candidate.file_name)) {
          AddClaim(directory, candidate, TensorOf(file, key));
        }
      }
    }
  }

  void ClaimThroughIndex(const Directory& directory, const Candidate& index,
                         const std::string& shard, std::string_view key) {
    const auto damaged = [&](std::string_view problem) {
      return Error(ErrorReason::kDamagedFile, "%s puts key %s in the shard %s, which %s",
                   Quote((*index.file)->file().name()), Quote(key), Quote(shard), problem);
    };
    const absl::StatusOr<FilePointer> file = IsPlainPath(shard)
                                                 ? OpenShard(directory, shard)
                                                 : damaged("is not within the index's directory");
    if (!file.ok()) return AddClaim(directory, index, file.status());
    if (*file == nullptr) {
      return stale_claims_.push_back(
          {directory.path() + index.file_name, index.entry, damaged("is missing")});
    }
    const absl::StatusOr<FileContents>& contents = (*file)->contents();
    if (!contents.ok()) return AddClaim(directory, index, contents.status());
    AddClaim(directory, index,
             contents->tensors.contains(key) ? TensorOf(*file, key) : damaged("lacks it"));
  }

  // Looks for a file of no kind that `stem` names, with its extension or without.
  void NoteSkippedFile(const Directory& directory, const std::string& stem) {
    const auto contents = tree_.ContentsOf(directory);
    if (!contents.ok()) return;
    for (const std::string& start : {stem, stem + '.'}) {
      const std::vector<DirectoryEntry>& entries = (*contents)->entries;
      for (auto entry = std::ranges::lower_bound(entries, start, {}, &DirectoryEntry::label);
           entry != entries.end() && entry->label.starts_with(start); ++entry) {
        const bool is_named = entry->file_name == stem || start != stem;
        if (!is_named) break;
        if (IsSkipped(tree_, directory, *entry)) {
          findings_.skipped = WhySkipped(directory.path() + entry->label);
          return;
        }
      }
    }
  }

  // Null if there is no such file.
  absl::StatusOr<FilePointer> OpenShard(const Directory& start, std::string_view path) {
    std::optional<Directory> entered;
    const Directory* directory = &start;
    for (size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/')) {
      TS_ASSIGN_OR_RETURN(entered, tree_.Enter(*directory, std::string(path.substr(0, slash))));
      if (!entered) return nullptr;
      directory = &*entered;
      path.remove_prefix(slash + 1);
    }
    const std::string file_name(path);
    TS_ASSIGN_OR_RETURN(const auto entry, directory->Examine(file_name));
    if (!entry) return nullptr;
    return files_.Get(*directory, file_name, *entry, FileKind::kSafetensors);
  }

  std::vector<std::string> FileNames(const Directory& directory, const std::string& stem,
                                     FileKind kind) const {
    if (spellings_ == Spellings::kLowerAndUpper) return FileNamesFor(stem, kind);
    // A directory may allow look-ups and no scan. The probes have then had the last word.
    std::vector<std::string> names;
    if (const auto contents = tree_.ContentsOf(directory); contents.ok()) {
      for (const DirectoryEntry& entry : (*contents)->Labelled(HasKeys(kind) ? stem + '/' : stem)) {
        if (entry.kind == kind) names.push_back(entry.file_name);
      }
    }
    return names;
  }

  std::vector<Candidate> Candidates(const Directory& directory, const std::string& stem,
                                    FileKind kind) {
    std::vector<Candidate> candidates;
    for (std::string& file_name : FileNames(directory, stem, kind)) {
      const auto entry = directory.Examine(file_name);
      findings_.obstacle.Update(entry.status());
      if (!entry.ok() || !*entry) continue;
      // Where the file system ignores case, both spellings find the same file.
      if (!candidates.empty() && SameFile(candidates.back().entry, **entry)) continue;

      absl::StatusOr<FilePointer> file = files_.Get(directory, file_name, **entry, kind);
      if (file.ok() ? *file == nullptr : absl::IsNotFound(file.status())) continue;
      if (file.ok() && !(*file)->contents().ok()) file = absl::Status((*file)->contents().status());
      candidates.push_back({std::move(file_name), **entry, std::move(file)});
    }
    return candidates;
  }

  void AddClaim(const Directory& directory, const Candidate& candidate,
                absl::StatusOr<FoundTensor> tensor) {
    findings_.claims.push_back(
        {directory.path() + candidate.file_name, candidate.entry, std::move(tensor)});
  }

  void Hint(const std::string& stem_path, const OpenFile& file) {
    const FileContents& contents = *file.contents();
    if (contents.tensors.empty() && contents.shard_of.empty()) return;
    const std::string& key = contents.tensors.empty() ? contents.shard_of.begin()->first
                                                      : contents.tensors.begin()->first;
    findings_.hint = absl::StrFormat("%s has names such as %s", Quote(file.file().name()),
                                     Quote(stem_path + '/' + key));
  }

  const Tree& tree_;
  OpenFiles& files_;
  Spellings spellings_;
  Findings findings_;
  std::vector<Claim> stale_claims_;  // Of indexes whose shard is gone. Any other claim wins.
};

// Why nothing claims `name`. `as_stem` is what a search with a '/' after it found.
absl::Status ExplainMiss(std::string_view name, const Findings& findings, const Findings& as_stem) {
  TS_RETURN_IF_ERROR(findings.obstacle);
  TS_RETURN_IF_ERROR(as_stem.obstacle);
  std::string hint = as_stem.hint.empty() ? findings.hint : as_stem.hint;
  if (hint.empty() && !IsPlainPath(name)) {
    return Error(ErrorReason::kInvalidName,
                 "the name %s is not a path within the data directory: a part of it is empty, '.' "
                 "or '..', or has a NUL",
                 Quote(name));
  }
  if (hint.empty() && SplitFileName(name)) hint = "names leave out the file's extension";
  if (hint.empty()) hint = std::string(findings.skipped.message());
  return Error(ErrorReason::kNotFound, "no tensor is named %s%s%s", Quote(name),
               hint.empty() ? "" : "; ", hint);
}

}  // namespace

Findings Catalog::Search(std::string_view name, Spellings spellings) const {
  return Searcher(tree_, files_, spellings).Search(name);
}

absl::StatusOr<FoundTensor> Catalog::Find(std::string_view name) const {
  TS_RETURN_IF_ERROR(CheckName(name));
  Findings findings = Search(name, Spellings::kLowerAndUpper);
  if (findings.claims.empty()) {
    const absl::Status first_obstacle = findings.obstacle;
    findings = Search(name, Spellings::kAll);
    findings.obstacle.Update(first_obstacle);
  }
  if (findings.claims.empty()) {
    return ExplainMiss(name, findings, Search(std::string(name) + '/', Spellings::kLowerAndUpper));
  }
  if (findings.claims.size() > 1) {
    return Error(ErrorReason::kNameConflict, "both %s and %s claim the name %s: rename one",
                 Quote(findings.claims[0].path), Quote(findings.claims[1].path), Quote(name));
  }
  return std::move(findings.claims.front().tensor);
}

bool IsSkipped(const Tree& tree, const Directory& directory, const DirectoryEntry& entry) {
  if (entry.kind) return false;
  if (entry.label.ends_with('/')) return IsForeignDirectory(entry.label);
  if (!entry.may_be_link) return true;
  const auto entered = tree.Enter(directory, entry.file_name);
  return entered.ok() && !*entered;
}

absl::Status CheckVersion(std::string_view name, const OpenFile& file, std::string_view wanted) {
  if (wanted.empty() || wanted == file.version()) return absl::OkStatus();
  return Error(ErrorReason::kVersionMismatch, "%s has version %s, not %s%s", Quote(name),
               Quote(file.version()), Quote(wanted),
               file.contents()->upload_id.empty()
                   ? "; if replicas hold copies of its file, start each with --immutable"
                   : "");
}

}  // namespace tensorslice::server
