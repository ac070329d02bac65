#include "catalog.h"

#include <algorithm>
#include <climits>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "format/readers.h"
#include "names.h"
#include "search.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "zip_folder.h"

namespace tensorslice::server {
namespace {

using format::Contents;
using format::Format;

// Any file can be named as a shard, so one path may be parsed in two ways.
std::string CacheKeyOf(const std::string& path, const Format& format) {
  return absl::StrFormat("%p %s", &format, path);
}

// Says why nothing claims `name`. `as_stem` is what a search with a '/' after it found.
absl::Status ExplainMiss(const format::FormatTable& formats, std::string_view name,
                         const SearchResult& result, const SearchResult& as_stem) {
  TS_RETURN_IF_ERROR(result.obstacle);
  TS_RETURN_IF_ERROR(as_stem.obstacle);
  std::string hint = as_stem.hint.empty() ? result.hint : as_stem.hint;
  if (hint.empty() && !IsPlainPath(name)) {
    return Error(ErrorReason::kInvalidName,
                 "the name %s is not a path within the data directory: a part of it is empty, '.' "
                 "or '..', or has a NUL",
                 Quote(name));
  }
  if (hint.empty() &&
      (formats.Split("", name) || Alias::Of(std::string(name), /*is_folder=*/false)))
    hint = "names leave out the file's extension";
  if (hint.empty()) hint = std::string(result.skipped.message());
  return Error(ErrorReason::kNotFound, "no tensor is named %s%s%s", Quote(name),
               hint.empty() ? "" : "; ", hint);
}

}  // namespace

TensorInfo FoundTensor::Describe(std::string_view name, Attributes attributes) const {
  TensorInfo info{std::string(name), stored.layout.spec, file.version()};
  if (stored.labels != nullptr) AddLabels(*stored.labels, attributes, info);
  if (stored.chunking != nullptr) info.chunk_shape = stored.chunking->shape;
  info.weak_version = chunk_files != nullptr && chunk_files->can_change();
  return info;
}

absl::Status CheckZarrMetadata(const Folder& folder) {
  for (const char* name : kZarrMetadataNames) {
    if (folder.Open(name).value_or(std::nullopt)) return absl::OkStatus();
  }
  return Error(ErrorReason::kUnsupportedFormat, "%s has no zarr.json, .zarray or .zgroup",
               Quote(folder.path()));
}

void AddLabels(const format::Labels& labels, Attributes attributes, TensorInfo& info) {
  constexpr size_t kMaxSmallBytes = 4096;
  if (std::ssize(labels.dimension_names) == info.spec.rank())
    info.dimension_names = labels.dimension_names;
  const bool is_wanted = attributes == Attributes::kAll ||
                         (labels.attributes && labels.attributes->size() <= kMaxSmallBytes);
  info.attributes = is_wanted ? labels.attributes : std::nullopt;
}

absl::StatusOr<FoundTensor> TensorOf(const ParsedFile& file, const Contents::Entry& entry) {
  absl::StatusOr<format::StoredTensor> stored = file.contents->TensorOf(entry);
  if (stored.ok()) return FoundTensor{file, *std::move(stored)};
  return WithContext(stored.status(), absl::StrFormat("key %s of %s", Quote(entry.key()),
                                                      Quote(file.blob->description().path)));
}

// Each search is wider and slower than the one before.
absl::StatusOr<FoundTensor> Catalog::Find(std::string_view name) const {
  TS_RETURN_IF_ERROR(CheckName(name));
  SearchResult result;
  for (const Reach reach : {Reach::kFirstRank, Reach::kEveryRank, Reach::kAnySpelling}) {
    const absl::Status earlier = result.obstacle;
    result = Search(*this, name, reach);
    if (!earlier.ok() && !absl::IsResourceExhausted(result.obstacle)) result.obstacle = earlier;
    if (!result.claims.empty() && (!result.is_stale || reach != Reach::kFirstRank)) break;
    // Searching again would only parse the same header again.
    if (absl::IsResourceExhausted(result.obstacle)) return result.obstacle;
  }
  if (result.claims.empty())
    return ExplainMiss(formats_, name, result,
                       Search(*this, std::string(name) + '/', Reach::kEveryRank));
  if (result.claims.size() > 1) {
    return Error(ErrorReason::kNameConflict, "both %s and %s claim the name %s: rename one",
                 Quote(result.claims[0].path), Quote(result.claims[1].path), Quote(name));
  }
  TS_ASSIGN_OR_RETURN(FoundTensor found, std::move(result.claims.front().tensor));
  found.visited = std::move(result.visited);
  return found;
}

absl::StatusOr<ParsedFile> Catalog::Parse(const absl::StatusOr<BlobPointer>& blob,
                                          const Format& format) const {
  TS_RETURN_IF_ERROR(blob.status());
  TS_ASSIGN_OR_RETURN(
      ContentsPointer contents,
      ParseOnce<Contents>(resources_.headers, CacheKeyOf((*blob)->description().path, format),
                          **blob, format.read));
  return ParsedFile{*blob, std::move(contents)};
}

void Catalog::Forget(const std::string& path, const Format& format) const {
  resources_.headers.Erase(CacheKeyOf(path, format));
}

absl::StatusOr<std::optional<FoundTensor>> Catalog::OpenArray(
    const Folder& folder, std::vector<std::string>& visited) const {
  static const Format kMetadata{.read = format::ReadZarrMetadata};
  static const Format kAttributes{.read = format::ReadZarrAttributes};
  const auto parse = [&](const char* name,
                         const Format& format) -> absl::StatusOr<std::optional<ParsedFile>> {
    TS_ASSIGN_OR_RETURN(const auto file, folder.Open(name));
    if (!file) return std::nullopt;
    visited.push_back(folder.path() + name);
    return Parse(file->blob, format);
  };
  for (const std::string name : {"zarr.json", ".zarray"}) {
    TS_ASSIGN_OR_RETURN(const std::optional<ParsedFile> metadata, parse(name.c_str(), kMetadata));
    if (!metadata) continue;
    if (metadata->contents->From().empty()) break;
    TS_ASSIGN_OR_RETURN(FoundTensor array, TensorOf(*metadata, metadata->contents->From().front()));
    array.chunk_files = folder.FilesOfArray(name, *metadata->blob);
    if (name == ".zarray") {
      TS_ASSIGN_OR_RETURN(const std::optional<ParsedFile> attributes,
                          parse(".zattrs", kAttributes));
      if (attributes) array.stored.labels = attributes->contents->labels();
    }
    return array;
  }
  return std::nullopt;
}

absl::StatusOr<std::unique_ptr<Folder>> Catalog::Enter(const Folder& folder, Alias::Kind alias,
                                                       const std::string& file_name,
                                                       std::vector<std::string>& visited) const {
  if (alias == Alias::Kind::kZarrZip) {
    TS_ASSIGN_OR_RETURN(const auto archive, folder.Open(file_name));
    if (!archive) return nullptr;
    visited.push_back(folder.path() + file_name);
    return OpenZippedStore(*archive, formats_, resources_);
  }
  TS_ASSIGN_OR_RETURN(std::unique_ptr<Folder> child, folder.Enter(file_name));
  if (child == nullptr || alias == Alias::Kind::kZarrFolder) return child;
  return EnterMainRevision(*child, visited);
}

absl::StatusOr<std::unique_ptr<Folder>> Catalog::EnterMainRevision(
    const Folder& repository, std::vector<std::string>& visited) const {
  const auto read = [](const format::HeaderSource& file) -> absl::StatusOr<std::string> {
    TS_ASSIGN_OR_RETURN(const std::string text,
                        file.Read(0, std::min<int64_t>(file.size(), NAME_MAX)));
    std::string revision(WithoutByteOrderMark(text));
    absl::StripAsciiWhitespace(&revision);
    if (IsPlainPath(revision) && revision.find('/') == std::string::npos) return revision;
    return Error(ErrorReason::kDamagedFile, "%s names no revision", Quote(revision));
  };
  TS_ASSIGN_OR_RETURN(const auto reference, repository.OpenBelow("refs/main"));
  TS_ASSIGN_OR_RETURN(const auto snapshots, repository.Enter("snapshots"));
  if (!reference || snapshots == nullptr) return nullptr;
  TS_ASSIGN_OR_RETURN(const BlobPointer blob, reference->blob);
  const std::string& path = visited.emplace_back(blob->description().path);
  TS_ASSIGN_OR_RETURN(const auto revision,
                      ParseOnce<std::string>(resources_.headers, "revision " + path, *blob, read));
  return snapshots->Enter(*revision);
}

absl::Status CheckVersion(std::string_view name, const ParsedFile& file, std::string_view wanted) {
  if (wanted.empty() || wanted == file.version()) return absl::OkStatus();
  return Error(
      ErrorReason::kVersionMismatch, "%s has version %s, not %s%s", Quote(name),
      Quote(file.version()), Quote(wanted),
      file.is_upload() ? "" : "; if replicas hold copies of its file, start each with --immutable");
}

}  // namespace tensorslice::server
