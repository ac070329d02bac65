#include "resolver.h"

#include <algorithm>
#include <climits>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "format/parse_once.h"
#include "format/upload.h"
#include "mounts/zip_folder.h"

namespace tensorslice::server {
namespace {

using format::Contents;
using format::FolderFormat;
using format::Format;
using format::FormatTable;
using format::HeaderSource;
using format::ParsedFile;

class ResolvedFolder final : public format::FolderSource {
 public:
  ResolvedFolder(const Resolver& resolver, const Folder& folder)
      : resolver_(resolver), folder_(folder) {}

  absl::StatusOr<bool> Has(const std::string& name) const override {
    TS_ASSIGN_OR_RETURN(const auto file, resolver_.Open(folder_, name));
    return file.has_value();
  }

  absl::StatusOr<std::optional<ParsedFile>> Parse(const std::string& name,
                                                  const Format& format) const override {
    return resolver_.Read(folder_, name, format);
  }

  bool ProbeIfUnlisted(std::span<const std::string> names) const override {
    if (!folder_.IsUnlisted(names.front())) return false;
    folder_.Anticipate(names);
    return true;
  }

 private:
  const Resolver& resolver_;
  const Folder& folder_;
};

// `item` names no shard.
absl::StatusOr<FoundTensor> TensorWithin(const ParsedFile& file, const Contents::Entry& item) {
  const Blob::Description& description = file.blob->description();
  absl::StatusOr<format::StoredTensor> tensor = file.contents->TensorOf(item);
  if (!tensor.ok()) {
    return WithContext(tensor.status(),
                       absl::StrFormat("key %s of %s", Quote(item.key()), Quote(description.path)));
  }
  const std::string& id = file.contents->upload_id();
  return FoundTensor{
      {file.blob, *std::move(tensor), nullptr, id.empty() ? description.version : id},
      !id.empty(),
      file.contents,
      item.key()};
}

}  // namespace

bool FoundTensor::LacksNeighbour(int levels_up, const std::string& leaf) const {
  const format::ContentsPointer all = contents.lock();
  if (all == nullptr || key.empty()) return false;
  const std::optional<std::string> group = FolderAbove(key, levels_up);
  return !group ||
         (all->Find(*group + leaf) == nullptr && all->LinkOnTheWayTo(*group + leaf) == nullptr);
}

std::optional<FoundTensor> FoundTensor::NeighbourAtHand(int levels_up,
                                                        const std::string& leaf) const {
  const format::ContentsPointer all = contents.lock();
  const std::optional<std::string> group =
      all != nullptr && !key.empty() ? FolderAbove(key, levels_up) : std::nullopt;
  const Contents::Entry* item = group ? all->Find(*group + leaf) : nullptr;
  if (item == nullptr) return std::nullopt;
  absl::StatusOr<FoundTensor> found = TensorWithin({array.file, all}, *item);
  if (!found.ok() || NeedsCompleting(found->array.tensor)) return std::nullopt;
  return *std::move(found);
}

std::span<const Entry> FolderEntries::With(std::string_view label) const {
  return std::ranges::equal_range(all, label, std::less<>(), &Entry::label);
}

std::span<const Entry> FolderEntries::From(std::string_view label) const {
  return {std::ranges::lower_bound(all, label, std::less<>(), &Entry::label), all.end()};
}

absl::StatusOr<EntriesPointer> Resolver::EntriesOf(const Folder& folder,
                                                   const Children& children) const {
  constexpr size_t kFewChildren = 64;  // The entries of so few are not worth a place in the cache.
  const auto make = [&](const Cache::Reserve& reserve) -> absl::StatusOr<FolderEntries> {
    FolderEntries entries{children};
    for (const Child& child : *children) {
      const size_t known = entries.all.size();
      AddEntries(catalog_.formats(), folder.path(), child, entries.all);
      // An entry has two copies of the name, and lies in a vector that doubles.
      TS_RETURN_IF_ERROR(
          reserve(2 * (entries.all.size() - known) * (sizeof(Entry) + child.name.size())));
      const Entry& last = entries.all.back();
      if (last.format != nullptr && !last.format->shard_suffix.empty())
        entries.indexes.push_back(last);
    }
    std::ranges::sort(entries.all, {}, [](const Entry& entry) {
      return std::tie(entry.label, entry.kind, entry.format, entry.file_name);
    });
    return entries;
  };
  if (children->size() <= kFewChildren)
    return std::make_shared<const FolderEntries>(*make(ReserveFreely));
  return cache().Get<FolderEntries>(
      absl::StrFormat("%p entries %s", &catalog_, folder.path()),
      [&](const FolderEntries& kept) { return kept.children == children; }, make);
}

absl::Status Resolver::WhyUnserved(const Folder& folder, const Entry& entry) {
  if (entry.may_be_link) {
    if (const auto entered = folder.Enter(entry.file_name); !entered.ok() || *entered != nullptr)
      return absl::OkStatus();
  }
  return format::WhyNotRead(folder.path() + entry.file_name);
}

absl::StatusOr<bool> Resolver::LeadsToFolder(const Folder& folder, const Entry& entry) {
  TS_ASSIGN_OR_RETURN(const FolderPointer entered, folder.Enter(entry.file_name));
  if (entered != nullptr) return true;
  TS_ASSIGN_OR_RETURN(const auto file, folder.Open(entry.file_name));
  if (file && absl::IsDataLoss(file->blob.status())) return file->blob.status();
  return false;
}

absl::StatusOr<std::optional<Folder::File>> Resolver::Open(const Folder& folder,
                                                           const std::string& name) const {
  auto file = folder.Open(name);
  if (visited_ != nullptr && file.ok() && *file) visited_->push_back(folder.path() + name);
  return file;
}

absl::StatusOr<std::optional<Folder::File>> Resolver::OpenBelow(const Folder& folder,
                                                                const std::string& path) const {
  if (visited_ != nullptr) visited_->push_back(folder.path() + path);
  return folder.OpenBelow(path);
}

// Any file can be named as a shard, so one path may be parsed in two ways.
std::string Resolver::CacheKeyOf(const std::string& path, const Format& format) const {
  return absl::StrFormat("%p %p %s", &catalog_, &format, path);
}

void Catalog::ForgetUpload(const std::string& path) const {
  caches_.headers.Erase(
      Resolver(*this).CacheKeyOf(path, formats_.WithSuffix(format::kUploadSuffix)));
}

absl::StatusOr<ParsedFile> Resolver::Parse(const Folder::File& file, const Format& format,
                                           format::KeyQuery query) const {
  TS_ASSIGN_OR_RETURN(const BlobPointer blob, file.blob);
  const std::string cache_key = CacheKeyOf(blob->description().path, format);
  const Format* row = &format;
  if (format.yields_to_marks) {
    const auto recognize = [&](const HeaderSource& source) {
      return catalog_.formats().Recognize(format, source);
    };
    TS_ASSIGN_OR_RETURN(const auto recognized, format::ParseOnce<const Format*>(
                                                   cache(), "row " + cache_key, *blob, recognize));
    row = *recognized;
  }
  const auto parse = [&](const std::string& under, bool is_alone) {
    return format::ParseOnce<Contents>(cache(), under, *blob, [&](const HeaderSource& source) {
      return row->read_key ? row->read_key(*blob, source, {query.key, is_alone})
                           : row->read(source);
    });
  };
  // Reading one key may take as long as the file has keys, so only the first is read alone.
  if (row->read_key && !format::FindParsed<Contents>(cache(), cache_key, *blob)) {
    const std::string first_key = "first " + cache_key;
    auto first = format::FindParsed<Contents>(cache(), first_key, *blob);
    if (query.is_alone && first == nullptr) {
      TS_ASSIGN_OR_RETURN(first, parse(first_key, /*is_alone=*/true));
    }
    const bool is_whole = first != nullptr && first->LabelsOfGroup("") != nullptr;
    if (is_whole ||
        (first != nullptr && query.is_alone &&
         (first->Find(query.key) != nullptr || first->LabelsOfGroup(query.key) != nullptr)))
      return ParsedFile{blob, std::move(first)};
  }
  TS_ASSIGN_OR_RETURN(auto contents, parse(cache_key, /*is_alone=*/false));
  return ParsedFile{blob, std::move(contents)};
}

absl::StatusOr<std::optional<ParsedFile>> Resolver::Read(const Folder& folder,
                                                         const std::string& name,
                                                         const Format& format) const {
  TS_ASSIGN_OR_RETURN(const auto file, Open(folder, name));
  if (!file) return std::nullopt;
  return Parse(*file, format);
}

absl::StatusOr<FoundTensor> Resolver::TensorOf(const Folder& folder, const Entry& entry,
                                               const ParsedFile& file, const Contents::Entry& item,
                                               Precedence& precedence) const {
  const std::string& path = file.blob->description().path;
  if (const std::string* shard = file.contents->ShardOf(item)) {
    const auto damaged = [&](std::string_view problem) {
      return Error(ErrorReason::kDamagedFile, "%s puts key %s in the shard %s, which %s",
                   Quote(path), Quote(item.key()), Quote(*shard), problem);
    };
    if (!IsPlainPath(*shard)) return damaged("is not within the index's directory");
    TS_ASSIGN_OR_RETURN(const auto opened, OpenBelow(folder, *shard));
    if (!opened) {
      precedence = Precedence::kStaleIndex;
      return damaged("is missing");
    }
    TS_ASSIGN_OR_RETURN(const ParsedFile parsed,
                        Parse(*opened, catalog_.formats().WithSuffix(entry.format->shard_suffix)));
    const Contents::Entry* held = parsed.contents->Find(item.key());
    return held != nullptr ? TensorWithin(parsed, *held) : damaged("lacks it");
  }
  TS_ASSIGN_OR_RETURN(FoundTensor found, TensorWithin(file, item));
  if (!item.key().empty() || entry.format->data_suffix.empty()) return found;

  StoredArray& array = found.array;
  const std::string name =
      entry.file_name.substr(0, entry.file_name.rfind('.')).append(entry.format->data_suffix);
  const std::string claim =
      absl::StrFormat("%s describes %s in %s", Quote(path), array.tensor.layout.spec.ToString(),
                      Quote(folder.path() + name));
  TS_ASSIGN_OR_RETURN(const auto data, OpenBelow(folder, name));
  if (!data) return Error(ErrorReason::kDamagedFile, "%s, which is missing", claim);
  // A look-up on a disk has just seen the description. A remote one may have remembered it.
  if (file.blob->is_far()) array.described_by.push_back(file.blob);
  TS_ASSIGN_OR_RETURN(array.file, data->blob);
  array.version = array.file->description().version;
  const int64_t bytes = array.file->description().size;
  if (bytes == array.tensor.ExtentBytes()) return found;
  return Error(ErrorReason::kDamagedFile, "%s, which has %d bytes", claim, bytes);
}

// A link can be pointed elsewhere, so each file on the way has a part in the version.
absl::StatusOr<FoundTensor> Resolver::TensorAt(const KeyInFile& place) {
  TS_ASSIGN_OR_RETURN(FoundTensor found, TensorWithin(place.file, *place.item()));
  for (const BlobPointer& holder : place.via) {
    const std::string both = found.array.version + holder->description().version;
    found.array.version = Digest(std::as_bytes(std::span(both)));
    if (holder->is_far()) found.array.described_by.push_back(holder);
  }
  found.is_upload = false;
  found.contents.reset();
  return found;
}

absl::StatusOr<FolderPointer> Resolver::Enter(const Folder& folder, const Entry& entry) const {
  if (entry.kind == Entry::Kind::kArchive) return EnterArchive(folder, entry);
  TS_ASSIGN_OR_RETURN(FolderPointer child, folder.Enter(entry.file_name));
  if (child == nullptr || entry.kind != Entry::Kind::kRepository) return child;
  return EnterMainRevision(*child);
}

absl::StatusOr<FolderPointer> Resolver::EnterArchive(const Folder& folder,
                                                     const Entry& entry) const {
  TS_ASSIGN_OR_RETURN(const auto file, Open(folder, entry.file_name));
  if (!file) return nullptr;
  TS_ASSIGN_OR_RETURN(const BlobPointer archive, file->blob);
  auto top = OpenZipFolder(archive, entry.store->markers, catalog_.caches());
  if (top.ok() && *top == nullptr) {
    return Error(ErrorReason::kUnsupportedFormat, "%s: this zip archive is no %s store",
                 Quote(archive->description().path), entry.store->name);
  }
  // Nothing says that a plain .zip was meant to be served, so what is wrong within it is no fault.
  if (top.ok() || absl::EndsWithIgnoreCase(entry.file_name, entry.store->suffix + ".zip") ||
      IsPassing(top.status()) || absl::IsCancelled(top.status()) ||
      DetailsOf(top.status()).reason == ErrorReason::kOverloaded)
    return top;
  return MakeError(ErrorReason::kUnsupportedFormat, std::string(top.status().message()));
}

absl::StatusOr<FolderPointer> Resolver::EnterMainRevision(const Folder& repository) const {
  const auto read = [](const HeaderSource& file) -> absl::StatusOr<std::string> {
    TS_ASSIGN_OR_RETURN(const std::string text,
                        file.Read(0, std::min<int64_t>(file.size(), NAME_MAX)));
    std::string revision(WithoutByteOrderMark(text));
    absl::StripAsciiWhitespace(&revision);
    if (IsPlainPath(revision) && revision.find('/') == std::string::npos) return revision;
    return Error(ErrorReason::kDamagedFile, "%s names no revision", Quote(revision));
  };
  TS_ASSIGN_OR_RETURN(const auto reference, OpenBelow(repository, "refs/main"));
  TS_ASSIGN_OR_RETURN(const auto snapshots, repository.Enter("snapshots"));
  if (!reference || snapshots == nullptr) return nullptr;
  TS_ASSIGN_OR_RETURN(const BlobPointer blob, reference->blob);
  TS_ASSIGN_OR_RETURN(
      const auto revision,
      format::ParseOnce<std::string>(cache(), "revision " + blob->description().path, *blob, read));
  return snapshots->Enter(*revision);
}

absl::StatusOr<std::optional<FoundTensor>> Resolver::ReadArray(const Folder& folder) const {
  for (const FolderFormat& format : FormatTable::folder_rows()) {
    TS_ASSIGN_OR_RETURN(auto array, format.read_array(ResolvedFolder(*this, folder)));
    if (!array) continue;
    return FoundTensor{{array->metadata, std::move(array->tensor),
                        folder.ChunkFiles(array->metadata),
                        array->metadata->description().version}};
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<format::Labels>> Resolver::ReadGroup(const Folder& folder) const {
  for (const FolderFormat& format : FormatTable::folder_rows()) {
    if (auto group = format.read_group(ResolvedFolder(*this, folder)); !group.ok() || *group)
      return group;
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<ParsedFile>> Resolver::ReadIndex(const Folder& folder) const {
  const Format& row = FormatTable::folder_index();
  const std::string& name = row.suffixes.front();
  auto index = Read(folder, name, row);
  // A web server may deny a file that it lacks.
  const bool may_be_missing = absl::IsPermissionDenied(index.status()) && folder.IsUnlisted(name);
  if (may_be_missing || IsSkip(index.status())) return std::nullopt;
  return index;
}

absl::StatusOr<format::ContentsPointer> Resolver::ReadMembers(const Folder& folder) const {
  absl::StatusOr<format::ContentsPointer> members;
  for (const FolderFormat& format : FormatTable::folder_rows()) {
    members = format.read_members(ResolvedFolder(*this, folder));
    if (!IsSkip(members.status())) break;
  }
  return members;
}

const FolderFormat* Resolver::FormatOf(const Folder& folder) {
  for (const FolderFormat& format : FormatTable::folder_rows()) {
    if (CheckStore(folder, format).ok()) return &format;
  }
  return nullptr;
}

absl::Status Resolver::CheckStore(const Folder& folder, const FolderFormat& format) {
  for (const std::string& name : format.markers) {
    if (folder.Open(name).value_or(std::nullopt)) return absl::OkStatus();
  }
  return Error(ErrorReason::kUnsupportedFormat, "%s has no %s or %s", Quote(folder.path()),
               absl::StrJoin(format.markers.begin(), format.markers.end() - 1, ", "),
               format.markers.back());
}

}  // namespace tensorslice::server
