#include "zip_folder.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "format/member_blob.h"
#include "format/parse_once.h"
#include "format/zip.h"
#include "names.h"
#include "storage/derived_blob.h"

namespace tensorslice::server {
namespace {

// The members whose paths start with a prefix, which is empty or ends in '/'.
class ZipFiles final : public BlobFinder {
 public:
  ZipFiles(BlobPointer archive, std::shared_ptr<const format::ZipDirectory> directory,
           SharedParts& resources, std::string prefix)
      : archive_(std::move(archive)),
        directory_(std::move(directory)),
        resources_(resources),
        prefix_(std::move(prefix)) {}

  ZipFiles Below(const std::string& child) const {
    return {archive_, directory_, resources_, prefix_ + child + '/'};
  }

  std::string PathOf(const std::string& path) const {
    return archive_->description().path + '/' + prefix_ + path;
  }

  // Returns the first member's path that does not come before `path`, or else an empty one.
  std::string_view FirstFrom(const std::string& path) const {
    const auto found = directory_->lower_bound(prefix_ + path);
    if (found == directory_->end() || !found->first.starts_with(prefix_)) return "";
    return std::string_view(found->first).substr(prefix_.size());
  }

  // Across a network, the member's header and a member that is wanted whole take one request.
  PendingPointer<BlobPointer> StartOpen(const std::string& path, Portion portion) const override {
    constexpr int64_t kUsualHeaderBytes = 256;  // Beside the member's path.
    const auto found = directory_->find(prefix_ + path);
    if (found == directory_->end())
      return Deferred<BlobPointer>(/*is_quick=*/true, [] { return nullptr; });
    const format::ZipEntry& entry = found->second;
    const int64_t bytes = kUsualHeaderBytes + std::ssize(found->first) +
                          (entry.stored_bytes <= portion.bytes ? entry.stored_bytes : 0);
    const int64_t left = archive_->description().size - entry.header_offset;
    if (!is_far() || entry.header_offset < 0 || left <= 0)
      return Deferred<BlobPointer>(/*is_quick=*/false,
                                   [this, path, &entry] { return OpenIn(archive_, path, entry); });
    const auto open = [this, path, &entry](const FetchedBytes& start) {
      return OpenIn(std::make_shared<const FetchedBlob>(archive_, start), path, entry);
    };
    return Converted<BlobPointer>(
        archive_->StartFetch(ByteRange{0, std::min(bytes, left)}.ShiftedBy(entry.header_offset)),
        open);
  }

  absl::StatusOr<BlobPointer> Open(const std::string& path) const {
    const auto found = directory_->find(prefix_ + path);
    return found != directory_->end() ? OpenIn(archive_, path, found->second) : nullptr;
  }

  std::string location() const override { return archive_->description().fingerprint + prefix_; }
  absl::Status ConfirmSince(absl::Time time) const override { return archive_->ConfirmSince(time); }
  const void* open_file() const override { return archive_->open_file(); }
  bool is_far() const override { return archive_->is_far(); }
  bool can_change() const override { return false; }

 private:
  absl::StatusOr<BlobPointer> OpenIn(const BlobPointer& archive, const std::string& path,
                                     const format::ZipEntry& entry) const {
    constexpr int64_t kMaxBytesReadAtOnce = 16 << 20;  // A larger member is likely to be a shard.
    absl::StatusOr<format::ZipMember> member;
    TS_RETURN_IF_ERROR(format::Inspect(*archive, nullptr, [&](const format::HeaderSource& file) {
      member = format::LocateMember(file, entry);
    }));
    if (!member.ok()) return WithContext(member.status(), Quote(PathOf(path)));
    return format::OpenMemberBlob(
        archive, *member, PathOf(path),
        member->is_deflated && member->bytes <= kMaxBytesReadAtOnce ? nullptr : &resources_.caches);
  }

  BlobPointer archive_;
  std::shared_ptr<const format::ZipDirectory> directory_;
  SharedParts& resources_;
  std::string prefix_;
};

class ZipFolder final : public Folder {
 public:
  ZipFolder(ZipFiles files, const format::FormatTable& formats)
      : files_(std::move(files)), formats_(formats), path_(files_.PathOf("")) {}

  const std::string& path() const override { return path_; }

  // No two folders on one way down have paths of one length, and no device has this number.
  absl::StatusOr<FileId> Id() const override { return FileId(UINT64_MAX, path_.size()); }

  absl::StatusOr<std::unique_ptr<Folder>> Enter(const std::string& child) const override {
    if (!files_.FirstFrom(child + '/').starts_with(child + '/')) return nullptr;
    return std::make_unique<ZipFolder>(files_.Below(child), formats_);
  }

  absl::StatusOr<std::optional<File>> Open(const std::string& child) const override {
    if (files_.FirstFrom(child) != child) return std::nullopt;
    return File{{UINT64_MAX, std::hash<std::string>()(child)}, files_.Open(child)};
  }

  // Only folders can be arrays or lead to them. The memory is less than that of their members.
  ContentsOrError List() const override {
    auto contents = std::make_shared<FolderContents>();
    for (std::string_view next = files_.FirstFrom("\1"); !next.empty();) {
      const std::string name(next.substr(0, next.find('/')));
      const bool is_folder = name.size() < next.size();
      if (is_folder && IsPlainPath(name))
        TS_RETURN_IF_ERROR(
            contents->Add(formats_, path_, name, /*may_be_file=*/false, is_folder, ReserveFreely));
      next = files_.FirstFrom(name + (is_folder ? static_cast<char>('/' + 1) : '\0'));
    }
    contents->Sort();
    return contents;
  }

  std::shared_ptr<const BlobFinder> FilesOfArray(const std::string& /*name*/,
                                                 const BlobPointer& /*metadata*/) const override {
    return std::make_shared<const ZipFiles>(files_);
  }

 private:
  const ZipFiles files_;
  const format::FormatTable& formats_;
  const std::string path_;
};

// Returns the folder of the uppermost metadata. An archive of one store's folder has that on top,
// and several such are the folders of one store.
std::optional<std::string> TopOfStore(const format::ZipDirectory& directory) {
  for (const char* name : kZarrMetadataNames) {
    if (directory.contains(name)) return "";
  }
  std::optional<std::string> store;
  for (auto next = directory.begin(); next != directory.end();) {
    const std::string top = next->first.substr(0, next->first.find('/'));
    const auto is_there = [&](const char* name) { return directory.contains(top + '/' + name); };
    if (std::ranges::any_of(kZarrMetadataNames, is_there)) store = store ? "" : top + '/';
    next = top == next->first ? std::next(next)
                              : directory.lower_bound(top + static_cast<char>('/' + 1));
  }
  return store;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Folder>> OpenZippedStore(const Folder::File& archive,
                                                        const format::FormatTable& formats,
                                                        SharedParts& resources) {
  struct Members {
    format::ZipDirectory directory;
    std::string top;
  };
  const auto read = [](const format::HeaderSource& file) -> absl::StatusOr<Members> {
    TS_RETURN_IF_ERROR(file.ReadStart().status());
    TS_ASSIGN_OR_RETURN(format::ZipDirectory directory, format::ReadZipDirectory(file));
    std::optional<std::string> top = TopOfStore(directory);
    if (!top) return Error(ErrorReason::kUnsupportedFormat, "this zip archive is no Zarr store");
    return Members{std::move(directory), *std::move(top)};
  };
  TS_ASSIGN_OR_RETURN(const BlobPointer blob, archive.blob);
  absl::StatusOr<std::shared_ptr<const Members>> store = format::ParseOnce<Members>(
      resources.caches.headers, "zip " + blob->description().path, *blob, read);
  // Nothing says that a plain .zip was meant to be served, so its faults are no fault of the store.
  if (!store.ok() && !absl::EndsWithIgnoreCase(blob->description().path, ".zarr.zip") &&
      !IsPassing(store.status()) && !absl::IsCancelled(store.status()) &&
      DetailsOf(store.status()).reason != ErrorReason::kOverloaded)
    return MakeError(ErrorReason::kUnsupportedFormat, std::string(store.status().message()));
  TS_RETURN_IF_ERROR(store.status());
  return std::make_unique<ZipFolder>(
      ZipFiles(blob, {*store, &(*store)->directory}, resources, (*store)->top), formats);
}

}  // namespace tensorslice::server
