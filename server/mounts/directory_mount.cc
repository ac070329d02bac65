#include "mounts/directory_mount.h"

#include <dirent.h>

#include "absl/time/clock.h"
#include "io/file_state.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {

class DirectoryMount::ArrayFiles final : public BlobFinder {
 public:
  ArrayFiles(DirectoryMount& mount, const std::string& folder, const FileBlob& metadata)
      : mount_(mount),
        folder_(folder),
        metadata_path_(metadata.description().path),
        metadata_status_(metadata.status()),
        metadata_version_(metadata.description().version),
        is_local_(metadata.is_local()) {}

  PendingPointer<BlobPointer> StartOpen(const std::string& path,
                                        Portion /*portion*/) const override {
    return Deferred<BlobPointer>(/*is_quick=*/false, [this, path] { return Open(folder_ + path); });
  }

  // Wherever a link leads, the fingerprint can only match a file that Open has allowed.
  std::string FingerprintOf(const std::string& path) const override {
    const std::optional<io::FileStatus> status = mount_.tree_.StatUnchecked(folder_ + path);
    return status ? io::FingerprintOf(*status) : "";
  }

  std::string location() const override { return absl::StrFormat("%p %s", &mount_, folder_); }

  absl::Status ConfirmSince(absl::Time /*time*/) const override {
    const std::optional<io::FileStatus> now = mount_.tree_.StatUnchecked(metadata_path_);
    if (now && io::SameState(*now, metadata_status_)) return absl::OkStatus();
    TS_ASSIGN_OR_RETURN(const BlobPointer metadata, mount_.OpenOnce(metadata_path_));
    if (metadata != nullptr && metadata->description().version == metadata_version_)
      return absl::OkStatus();
    return Error(ErrorReason::kSourceChanged, "%s was %s while its array was being read",
                 Quote(metadata_path_), metadata != nullptr ? "changed" : "removed");
  }

  bool is_local() const override { return is_local_; }
  bool can_change() const override { return !mount_.options_.immutable; }

 private:
  absl::StatusOr<BlobPointer> Open(const std::string& path) const {
    if (auto direct = mount_.tree_.OpenDirectly(path); direct.ok()) {
      if (!*direct) return nullptr;
      return FileBlob::Make(**std::move(direct), ReadMode::kPread, Versioning::kNone);
    }
    return mount_.OpenOnce(path);
  }

  DirectoryMount& mount_;
  const std::string folder_;
  const std::string metadata_path_;
  const io::FileStatus metadata_status_;
  const std::string metadata_version_;
  const bool is_local_;
};

// While the path shows the very state that was opened, nothing else needs checking. Otherwise the
// file may still have its version, as after a chmod.
class DirectoryMount::ClosedFile final : public Blob {
 public:
  ClosedFile(DirectoryMount& mount, const FileBlob& open)
      : mount_(mount), description_(open.description()), status_(open.status()) {}

  const Description& description() const override { return description_; }

  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override {
    const auto direct = mount_.tree_.OpenDirectly(description_.path);
    if (direct.ok() && *direct && IsUnchanged((*direct)->Stat().value_or(io::FileStatus{})))
      return (*direct)->ReadAt(offset, out);
    TS_ASSIGN_OR_RETURN(const BlobPointer file, Reopen());
    TS_RETURN_IF_ERROR(file->ReadAt(offset, out));
    return file->Verify();
  }

  absl::Status Verify() const override {
    const std::optional<io::FileStatus> now = mount_.tree_.StatUnchecked(description_.path);
    return now && IsUnchanged(*now) ? absl::OkStatus() : Reopen().status();
  }

 private:
  bool IsUnchanged(const io::FileStatus& now) const {
    return !description_.is_fleeting && io::SameState(now, status_);
  }

  absl::StatusOr<BlobPointer> Reopen() const {
    TS_ASSIGN_OR_RETURN(BlobPointer file, mount_.OpenOnce(description_.path));
    if (file != nullptr && file->description().version == description_.version) return file;
    return Error(ErrorReason::kSourceChanged, "%s has been %s since it was described",
                 Quote(description_.path), file != nullptr ? "changed" : "removed");
  }

  DirectoryMount& mount_;
  const Description description_;
  const io::FileStatus status_;
};

class DirectoryMount::DirectoryFolder final : public Folder {
 public:
  DirectoryFolder(DirectoryMount& mount, Directory directory)
      : Folder(directory.path()), mount_(mount), directory_(std::move(directory)) {}

  absl::StatusOr<FileId> Id() const override {
    TS_ASSIGN_OR_RETURN(const io::FileStatus status, directory_.file().Stat());
    return FileId({status.st_dev, status.st_ino});
  }

  absl::StatusOr<FolderPointer> Enter(const std::string& child) const override {
    TS_ASSIGN_OR_RETURN(std::optional<Directory> entered, mount_.tree_.Enter(directory_, child));
    return entered ? std::make_unique<DirectoryFolder>(mount_, *std::move(entered)) : nullptr;
  }

  absl::StatusOr<std::optional<File>> Open(const std::string& child) const override {
    TS_ASSIGN_OR_RETURN(const std::optional<io::FileStatus> entry, directory_.Examine(child));
    if (!entry) return std::nullopt;
    File file{OpenBlob(child, *entry), FileId({entry->st_dev, entry->st_ino})};
    if (file.blob.ok() ? *file.blob == nullptr : absl::IsNotFound(file.blob.status()))
      return std::nullopt;
    return file;
  }

  absl::StatusOr<Children> List() const override { return Scan(/*needs_uploads=*/true); }
  absl::StatusOr<Children> ListAround(const std::string& /*stem*/) const override {
    return Scan(/*needs_uploads=*/false);
  }

  std::shared_ptr<const BlobFinder> ChunkFiles(const BlobPointer& metadata) const override {
    return std::make_shared<ArrayFiles>(mount_, path(), static_cast<const FileBlob&>(*metadata));
  }

 private:
  struct Snapshot {
    std::string fingerprint;
    std::string foreign_fingerprint;
    absl::Time taken;
    std::vector<Child> children;
  };

  absl::StatusOr<Children> Scan(bool needs_uploads) const {
    // Object stores that are mounted as file systems never update a directory's times.
    constexpr absl::Duration kMaxAge = absl::Seconds(10);
    TS_ASSIGN_OR_RETURN(const io::FileStatus status, directory_.file().Stat());
    Snapshot now{io::FingerprintOf(status), mount_.ForeignFingerprint(directory_, status),
                 absl::Now()};
    const auto is_current = [&](const Snapshot& kept) {
      return absl::AbsDuration(now.taken - kept.taken) < kMaxAge &&
             (needs_uploads ? kept.fingerprint == now.fingerprint
                            : kept.foreign_fingerprint == now.foreign_fingerprint);
    };
    const auto scan = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Snapshot> {
      const auto add = [&](const std::string& child, unsigned type) {
        const bool may_be_either = type == DT_LNK || type == DT_UNKNOWN;
        now.children.push_back({child, type != DT_DIR, type == DT_DIR || may_be_either});
        return reserve(2 * sizeof(Child) + child.size());  // The vector doubles.
      };
      TS_RETURN_IF_ERROR(directory_.Scan(add));
      return std::move(now);
    };
    TS_ASSIGN_OR_RETURN(const auto snapshot,
                        mount_.cache_.Get<Snapshot>(
                            absl::StrFormat("%p folder %s", &mount_, path()), is_current, scan));
    return Children(snapshot, &snapshot->children);
  }

  // Returns null for a directory.
  absl::StatusOr<BlobPointer> OpenBlob(const std::string& child, io::FileStatus status) const {
    if (S_ISLNK(status.st_mode)) {
      TS_ASSIGN_OR_RETURN(status, mount_.tree_.ExamineTarget(directory_, child));
    }
    if (S_ISDIR(status.st_mode)) return nullptr;
    const std::string file_path = path() + child;
    TS_RETURN_IF_ERROR(CheckRegular(status, file_path));
    if (auto kept = mount_.open_files_.Find(file_path); kept && kept->HasStatus(status))
      return kept;
    TS_ASSIGN_OR_RETURN(io::File file, mount_.tree_.Open(directory_, child));
    const Versioning versioning =
        mount_.options_.immutable ? Versioning::kOfCopies : Versioning::kOnVolume;
    TS_ASSIGN_OR_RETURN(auto blob,
                        FileBlob::Make(std::move(file), mount_.options_.read_mode, versioning));
    mount_.open_files_.Put(file_path, blob);
    return blob;
  }

  DirectoryMount& mount_;
  const Directory directory_;
};

std::string DirectoryMount::local_path() const {
  const absl::StatusOr<Directory> root = tree_.Root();
  return root.ok() && root->file().Volume() == io::VolumeKind::kLocal ? tree_.root_path() / "" : "";
}

absl::StatusOr<FolderPointer> DirectoryMount::OpenRoot(Purpose /*purpose*/) {
  TS_ASSIGN_OR_RETURN(Directory root, tree_.Root());
  return std::make_unique<DirectoryFolder>(*this, std::move(root));
}

BlobPointer DirectoryMount::WithoutDescriptor(BlobPointer file) {
  const auto* open = dynamic_cast<const FileBlob*>(file.get());
  return open != nullptr ? std::make_shared<const ClosedFile>(*this, *open) : file;
}

absl::StatusOr<BlobPointer> DirectoryMount::OpenOnce(const std::string& path) {
  TS_ASSIGN_OR_RETURN(const FolderPointer root, OpenRoot(Purpose::kRead));
  TS_ASSIGN_OR_RETURN(const auto file, root->OpenBelow(path));
  Close(path);  // The next reader must see the file as it is then.
  return file ? file->blob : nullptr;
}

absl::Status DirectoryMount::Change(const Directory& directory,
                                    absl::FunctionRef<absl::Status()> change) {
  TS_ASSIGN_OR_RETURN(const io::FileStatus before, directory.file().Stat());
  TS_RETURN_IF_ERROR(change());
  if (const auto after = directory.file().Stat(); after.ok()) {
    own_changes_.Put(directory.path(), std::make_shared<OwnChanges>(OwnChanges{
                                           ForeignFingerprint(directory, before), *after}));
  }
  return absl::OkStatus();
}

std::string DirectoryMount::ForeignFingerprint(const Directory& directory,
                                               const io::FileStatus& status) {
  const auto own = own_changes_.Find(directory.path());
  return own && io::SameState(own->status, status) ? own->fingerprint : io::FingerprintOf(status);
}

}  // namespace tensorslice::server
