#include "mounts/zip_folder.h"

#include <algorithm>
#include <utility>

#include "format/member_blob.h"
#include "format/parse_once.h"
#include "format/zip.h"
#include "storage/derived_blob.h"

namespace tensorslice::server {
namespace {

// Returns the folders just below `prefix`, which is empty or ends in '/'.
std::vector<Child> FoldersIn(const format::ZipDirectory& directory, const std::string& prefix) {
  std::vector<Child> folders;
  for (auto next = directory.lower_bound(prefix);
       next != directory.end() && next->first.starts_with(prefix);) {
    const size_t slash = next->first.find('/', prefix.size());
    if (slash == std::string::npos) {
      ++next;
      continue;
    }
    const std::string name = next->first.substr(prefix.size(), slash - prefix.size());
    if (IsPlainPath(name)) folders.push_back({.name = name, .may_be_folder = true});
    next = directory.lower_bound(prefix + name + static_cast<char>('/' + 1));
  }
  return folders;
}

// The members whose paths start with a prefix, which is empty or ends in '/'.
class ZipFolder final : public Folder, public BlobFinder {
 public:
  ZipFolder(BlobPointer archive, std::shared_ptr<const format::ZipDirectory> directory,
            Caches& caches, std::string prefix)
      : Folder(archive->description().path + '/' + prefix),
        archive_(std::move(archive)),
        directory_(std::move(directory)),
        caches_(caches),
        prefix_(std::move(prefix)) {}

  absl::StatusOr<FolderPointer> Enter(const std::string& child) const override {
    const std::string below = prefix_ + child + '/';
    const auto first = directory_->lower_bound(below);
    if (first == directory_->end() || !first->first.starts_with(below)) return nullptr;
    return std::make_unique<ZipFolder>(archive_, directory_, caches_, below);
  }

  absl::StatusOr<std::optional<File>> Open(const std::string& child) const override {
    const auto found = directory_->find(prefix_ + child);
    if (found == directory_->end()) return std::nullopt;
    return File{OpenIn(archive_, child, found->second)};
  }

  // The listing takes less memory than the directory, which has reserved its own.
  absl::StatusOr<Children> List() const override {
    return std::make_shared<const std::vector<Child>>(FoldersIn(*directory_, prefix_));
  }

  std::shared_ptr<const BlobFinder> ChunkFiles(const BlobPointer& /*metadata*/) const override {
    return std::make_shared<ZipFolder>(archive_, directory_, caches_, prefix_);
  }

  // Across a network, the member's header and a member that is wanted whole take one request.
  PendingPointer<BlobPointer> StartOpen(const std::string& name, Portion portion) const override {
    constexpr int64_t kUsualHeaderBytes = 256;  // Beside the member's path.
    const auto found = directory_->find(prefix_ + name);
    if (found == directory_->end())
      return Deferred<BlobPointer>(/*is_quick=*/true, [] { return nullptr; });
    const format::ZipEntry& entry = found->second;
    const int64_t bytes = kUsualHeaderBytes + std::ssize(found->first) +
                          (entry.stored_bytes <= portion.bytes ? entry.stored_bytes : 0);
    const int64_t left = archive_->description().size - entry.header_offset;
    if (!is_far() || entry.header_offset < 0 || left <= 0)
      return Deferred<BlobPointer>(/*is_quick=*/false,
                                   [this, name, &entry] { return OpenIn(archive_, name, entry); });
    const auto open = [this, name, &entry](const FetchedBytes& start) {
      return OpenIn(std::make_shared<const FetchedBlob>(archive_, start), name, entry);
    };
    return Converted<BlobPointer>(
        archive_->StartFetch(ByteRange{0, std::min(bytes, left)}.ShiftedBy(entry.header_offset)),
        open);
  }

  std::string location() const override { return archive_->description().fingerprint + prefix_; }
  absl::Status ConfirmSince(absl::Time time) const override { return archive_->ConfirmSince(time); }
  const void* open_file() const override { return archive_->open_file(); }
  bool is_far() const override { return archive_->is_far(); }
  bool can_change() const override { return false; }

 private:
  absl::StatusOr<BlobPointer> OpenIn(const BlobPointer& archive, const std::string& name,
                                     const format::ZipEntry& entry) const {
    constexpr int64_t kMaxBytesReadAtOnce = 16 << 20;  // A larger member is likely to be a shard.
    absl::StatusOr<format::ZipMember> member;
    TS_RETURN_IF_ERROR(format::Inspect(*archive, nullptr, [&](const format::HeaderSource& file) {
      member = format::LocateMember(file, entry);
    }));
    if (!member.ok()) return WithContext(member.status(), Quote(path() + name));
    return format::OpenMemberBlob(
        archive, *member, path() + name,
        member->is_deflated && member->bytes <= kMaxBytesReadAtOnce ? nullptr : &caches_);
  }

  const BlobPointer archive_;
  const std::shared_ptr<const format::ZipDirectory> directory_;
  Caches& caches_;
  const std::string prefix_;
};

}  // namespace

absl::StatusOr<FolderPointer> OpenZipFolder(const BlobPointer& archive,
                                            std::span<const std::string> markers, Caches& caches) {
  struct Members {
    format::ZipDirectory directory;
    std::optional<std::string> top;  // No value if no folder has a marker.
  };
  const auto read = [&](const format::HeaderSource& file) -> absl::StatusOr<Members> {
    TS_RETURN_IF_ERROR(file.ReadStart().status());
    TS_ASSIGN_OR_RETURN(format::ZipDirectory directory, format::ReadZipDirectory(file));
    const auto is_marked = [&](const std::string& folder) {
      return std::ranges::any_of(
          markers, [&](const std::string& name) { return directory.contains(folder + name); });
    };
    if (is_marked("")) return Members{std::move(directory), ""};
    std::optional<std::string> top;
    for (const Child& folder : FoldersIn(directory, "")) {
      if (is_marked(folder.name + '/')) top = top ? "" : folder.name + '/';
    }
    return top ? Members{std::move(directory), top} : Members();
  };
  const std::string key =
      absl::StrFormat("zip %s %s", markers.front(), archive->description().path);
  TS_ASSIGN_OR_RETURN(const auto members,
                      format::ParseOnce<Members>(caches.headers, key, *archive, read));
  if (!members->top) return nullptr;
  return std::make_unique<ZipFolder>(
      archive, std::shared_ptr<const format::ZipDirectory>(members, &members->directory), caches,
      *members->top);
}

}  // namespace tensorslice::server
