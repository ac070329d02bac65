#include "catalog.h"

#include <algorithm>
#include <array>
#include <climits>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "format/parse_once.h"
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

const Format kZarrMetadata{.read = format::ReadZarrMetadata};
const Format kZarrAttributes{.read = format::ReadZarrAttributes};

// Searching again would only parse the same header again, or wait for the same network.
bool IsFinal(const absl::Status& obstacle) {
  return absl::IsResourceExhausted(obstacle) || absl::IsCancelled(obstacle) || IsPassing(obstacle);
}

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
  if (hint.empty()) hint = std::string(result.skipped.message());
  return Error(ErrorReason::kNotFound, "no tensor is named %s%s%s", Quote(name),
               hint.empty() ? "" : "; ", hint);
}

}  // namespace

TensorInfo FoundTensor::Describe(std::string_view name, Attributes attributes) const {
  TensorInfo info{std::string(name), stored.layout.spec, file.version()};
  if (stored.labels != nullptr) AddLabels(*stored.labels, attributes, info);
  if (stored.chunking != nullptr) info.chunk_shape = stored.chunking->shape;
  if (stored.chunking != nullptr && stored.chunking->fill_is_missing_value)
    info.missing_value.assign(reinterpret_cast<const char*>(stored.chunking->fill.data()),
                              ByteWidth(info.spec.type()));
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
  if (is_wanted) info.attribute_types = labels.attribute_types;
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
    if (IsFinal(result.obstacle)) return result.obstacle;
  }
  if (result.claims.empty())
    return ExplainMiss(name, result, Search(*this, std::string(name) + '/', Reach::kEveryRank));
  if (result.claims.size() > 1) {
    return Error(ErrorReason::kNameConflict,
                 "both %s and %s claim the name %s: use a file's whole name, or rename one",
                 Quote(result.claims[0].path), Quote(result.claims[1].path), Quote(name));
  }
  TS_ASSIGN_OR_RETURN(FoundTensor found, std::move(result.claims.front().tensor));
  found.visited = std::move(result.visited);
  return found;
}

absl::StatusOr<format::Labels> Catalog::LabelsOfGroup(std::string name) const {
  if (!name.empty() && !name.ends_with('/')) name += '/';
  if (name != prefix_) TS_RETURN_IF_ERROR(CheckName(name));
  absl::Status obstacle;
  for (const Reach reach : {Reach::kEveryRank, Reach::kAnySpelling}) {
    const SearchResult result = Search(*this, name, reach);
    if (result.group && result.group->attributes) return *result.group;
    if (result.group) {
      return Error(ErrorReason::kLimitExceeded, "the attributes of %s pass the limit of %s",
                   Quote(name), FormatBytes(kMaxAttributeBytes));
    }
    obstacle.Update(result.obstacle);
    if (IsFinal(obstacle)) break;
  }
  TS_RETURN_IF_ERROR(obstacle);
  return Error(ErrorReason::kNotFound, "no group or file with attributes is named %s", Quote(name));
}

// Any file can be named as a shard, so one path may be parsed in two ways.
std::string Catalog::KeyOf(const std::string& path, const Format& format) const {
  return absl::StrFormat("%p %p %s", &mount_, &format, path);
}

// A writer holds back part of what it has written, and its index then leads to wrong chunks.
absl::StatusOr<Contents> Catalog::Read(const Blob& blob, const format::HeaderSource& file,
                                       const Format& format) const {
  if (!format.may_be_hdf5) return format.read(file);
  if (blob.IsLockedByWriter()) {
    return Error(ErrorReason::kSourceChanged,
                 "a writer holds it open; it is served once that has closed it");
  }
  TS_ASSIGN_OR_RETURN(const bool is_hdf5, hdf5::HasSignature(file));
  return is_hdf5 ? resources_.hdf5.Describe(blob, file, std::nullopt) : format.read(file);
}

absl::StatusOr<ParsedFile> Catalog::Parse(const absl::StatusOr<BlobPointer>& blob,
                                          const Format& format) const {
  TS_RETURN_IF_ERROR(blob.status());
  TS_ASSIGN_OR_RETURN(ContentsPointer contents,
                      format::ParseOnce<Contents>(
                          resources_.caches.headers, KeyOf((*blob)->description().path, format),
                          **blob, [&](const auto& file) { return Read(**blob, file, format); }));
  return ParsedFile{*blob, std::move(contents)};
}

void Catalog::Forget(const std::string& path, const Format& format) const {
  resources_.caches.headers.Erase(KeyOf(path, format));
}

absl::StatusOr<std::optional<FoundTensor>> Catalog::OpenArray(
    const Folder& folder, std::vector<std::string>& visited) const {
  const auto parse = [&](const char* name,
                         const Format& format) -> absl::StatusOr<std::optional<ParsedFile>> {
    TS_ASSIGN_OR_RETURN(const auto file, folder.Open(name));
    if (!file) return std::nullopt;
    visited.push_back(folder.path() + name);
    return Parse(file->blob, format);
  };
  if (folder.IsBlindTo("zarr.json"))
    folder.Anticipate(std::array<std::string, 4>{"zarr.json", ".zarray", ".zattrs", ".zgroup"});
  absl::Status denial;  // Where files cannot be listed, that may be all that a missing one gives.
  for (const std::string name : {"zarr.json", ".zarray"}) {
    const auto parsed = parse(name.c_str(), kZarrMetadata);
    if (absl::IsPermissionDenied(parsed.status()) && folder.IsBlindTo(name)) {
      denial.Update(parsed.status());
      continue;
    }
    TS_ASSIGN_OR_RETURN(const std::optional<ParsedFile> metadata, parsed);
    if (!metadata) continue;
    if (metadata->contents->From().empty()) break;
    TS_ASSIGN_OR_RETURN(FoundTensor array, TensorOf(*metadata, metadata->contents->From().front()));
    array.chunk_files = folder.FilesOfArray(name, metadata->blob);
    if (name == ".zarray") {
      TS_ASSIGN_OR_RETURN(const std::optional<ParsedFile> attributes,
                          parse(".zattrs", kZarrAttributes));
      if (attributes) array.stored.labels = attributes->contents->labels();
    }
    return array;
  }
  TS_RETURN_IF_ERROR(denial);
  return std::nullopt;
}

absl::StatusOr<std::optional<format::Labels>> Catalog::OpenGroup(const Folder& folder) const {
  const auto of_version_3 = folder.Open("zarr.json");
  if (const auto file = of_version_3.value_or(std::nullopt)) {
    TS_ASSIGN_OR_RETURN(const BlobPointer blob, file->blob);
    TS_ASSIGN_OR_RETURN(const auto group,
                        format::ParseOnce<format::ZarrGroup>(resources_.caches.headers,
                                                             "group " + blob->description().path,
                                                             *blob, format::ReadZarrGroup));
    return group->labels;
  }
  TS_ASSIGN_OR_RETURN(const auto mark, folder.Open(".zgroup"));
  if (!mark) {
    TS_RETURN_IF_ERROR(of_version_3.status());
    return std::nullopt;
  }
  TS_ASSIGN_OR_RETURN(const auto file, folder.Open(".zattrs"));
  if (!file) return format::Labels();
  TS_ASSIGN_OR_RETURN(const ParsedFile attributes, Parse(file->blob, kZarrAttributes));
  return *attributes.contents->labels();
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
  TS_ASSIGN_OR_RETURN(
      const auto revision,
      format::ParseOnce<std::string>(resources_.caches.headers, "revision " + path, *blob, read));
  return snapshots->Enter(*revision);
}

absl::Status CheckVersion(std::string_view name, const ParsedFile& file, std::string_view wanted) {
  if (wanted.empty() || wanted == file.version()) return absl::OkStatus();
  return Error(ErrorReason::kVersionMismatch, "%s has version %s, not %s", Quote(name),
               Quote(file.version()), Quote(wanted));
}

}  // namespace tensorslice::server
