#include "remote_mount.h"

#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "absl/time/clock.h"
#include "format/parse_once.h"
#include "format/readers.h"
#include "names.h"
#include "tensorslice/view.h"

namespace tensorslice::server {
namespace {

// What the folders of one walk share.
struct Walk {
  // Once the network has failed, the walk fails at once, and not after the same wait at each step.
  template <typename T>
  absl::StatusOr<T> Noting(absl::StatusOr<T> outcome) {
    if (IsPassing(outcome.status()) || absl::IsCancelled(outcome.status()))
      failure.Update(outcome.status());
    return outcome;
  }

  const absl::Time began = absl::Now();
  absl::Status failure;
};

// What one call has seen of an array's files. It is thread-safe.
class StateLog {
 public:
  // Fails if the file is seen in two states, which a shard can be by a stream's bands.
  absl::Status Note(const std::string& path, const BlobPointer& blob) {
    constexpr size_t kMaxFiles = 4096;
    const std::string version = blob != nullptr ? blob->description().version : "";
    const MutexLock lock(mutex_);
    written_by_ =
        blob != nullptr ? std::max(written_by_, blob->written_by()) : absl::InfiniteFuture();
    if (versions_.size() == kMaxFiles) versions_.clear();
    if (versions_.try_emplace(path, version).first->second == version) return absl::OkStatus();
    return Error(ErrorReason::kSourceChanged, "%s was replaced while it was being read",
                 Quote(path));
  }

  // Returns a time by which all the files were as they were seen. Nothing tells when one went.
  absl::Time written_by() {
    const MutexLock lock(mutex_);
    return written_by_;
  }

 private:
  Mutex mutex_;
  std::unordered_map<std::string, std::string> versions_ ABSL_GUARDED_BY(mutex_);
  absl::Time written_by_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace

// Each call that opens the array has one of its own.
//
// A chunk belongs to the metadata if that still held after the chunk had been written. A bucket
// tells when that was, so there a check that runs beside the first chunks usually settles it, and
// costs no round trip of its own.
class RemoteMount::ArrayObjects final : public BlobFinder {
 public:
  ArrayObjects(const RemoteMount& mount, std::string folder, BlobPointer metadata)
      : mount_(mount), folder_(std::move(folder)), metadata_(std::move(metadata)) {}

  PendingPointer<BlobPointer> StartOpen(const std::string& path, Portion portion) const override {
    if (const MutexLock lock(mutex_); std::exchange(wants_early_check_, false))
      early_check_ = metadata_->StartFetch({0, 1});
    const auto note = [this, whole_path = folder_ + path](
                          const BlobPointer& blob) -> absl::StatusOr<BlobPointer> {
      TS_RETURN_IF_ERROR(log_.Note(whole_path, blob));
      return blob;
    };
    return Converted<BlobPointer>(mount_.store_->StartOpen(folder_ + path, portion), note);
  }

  absl::Status ConfirmSince(absl::Time time) const override {
    MutexLock lock(mutex_);
    const PendingPointer<FetchedBytes> early_check = std::move(early_check_);
    lock.Unlock();
    if (early_check != nullptr) TS_RETURN_IF_ERROR(early_check->Await().status());
    return metadata_->ConfirmSince(std::max(time, log_.written_by()));
  }

  std::string location() const override { return absl::StrFormat("%p %s", &mount_, folder_); }
  bool can_change() const override { return !mount_.is_immutable_; }
  bool is_far() const override { return true; }

 private:
  const RemoteMount& mount_;
  const std::string folder_;
  const BlobPointer metadata_;
  mutable StateLog log_;
  mutable Mutex mutex_;
  mutable bool wants_early_check_ ABSL_GUARDED_BY(mutex_) =
      can_change() && mount_.store_->can_list();
  mutable PendingPointer<FetchedBytes> early_check_ ABSL_GUARDED_BY(mutex_);
};

class RemoteMount::RemoteFolder final : public Folder {
 public:
  RemoteFolder(const RemoteMount& mount, std::shared_ptr<Walk> walk, std::string path)
      : mount_(mount), walk_(std::move(walk)), path_(std::move(path)) {}

  const std::string& path() const override { return path_; }

  // No two folders on one way down have paths of one length.
  absl::StatusOr<FileId> Id() const override { return FileId(0, path_.size()); }

  absl::StatusOr<std::unique_ptr<Folder>> Enter(const std::string& child) const override {
    TS_ASSIGN_OR_RETURN(const auto listed, Neighbours(child));
    if (listed != nullptr && listed->Find(path_ + child + '/') == nullptr) return nullptr;
    auto entered = std::make_unique<RemoteFolder>(mount_, walk_, path_ + child + '/');
    entered->consolidated_ = consolidated_;
    return entered;
  }

  absl::StatusOr<std::optional<File>> Open(const std::string& child) const override {
    TS_ASSIGN_OR_RETURN(const auto listed, Neighbours(child));
    BlobPointer blob;
    if (listed == nullptr) {
      if (!probed_.contains(child)) Anticipate({&child, 1});
      TS_RETURN_IF_ERROR(walk_->failure);
      TS_ASSIGN_OR_RETURN(blob, probed_.at(child));
    } else if (const remote::Object* object = listed->Find(path_ + child)) {
      blob = mount_.store_->BlobOf(*object);
    }
    if (blob == nullptr) return std::nullopt;
    return File{{0, std::hash<std::string>()(child)}, std::move(blob)};
  }

  ContentsOrError List() const override {
    TS_RETURN_IF_ERROR(walk_->failure);
    if (!mount_.store_->can_list()) return ListConsolidated();
    TS_ASSIGN_OR_RETURN(whole_, walk_->Noting(mount_.index_.ListFolder(path_, walk_->began)));
    struct Derived {
      absl::Time asked;
      FolderContents contents;
    };
    const auto derive = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Derived> {
      TS_ASSIGN_OR_RETURN(FolderContents contents, ContentsOf(whole_->objects, reserve));
      return Derived{whole_->asked, std::move(contents)};
    };
    TS_ASSIGN_OR_RETURN(
        const auto derived,
        mount_.cache_.Get<Derived>(
            absl::StrFormat("%p contents %s", &mount_, path_),
            [&](const Derived& kept) { return kept.asked == whole_->asked; }, derive));
    return std::shared_ptr<const FolderContents>(derived, &derived->contents);
  }

  // This is a look-up's last resort, so it sees what has been added of late.
  ContentsOrError ListAround(const std::string& stem) const override {
    since_ = walk_->began;
    TS_ASSIGN_OR_RETURN(const auto listed, Neighbours(stem));
    if (listed == nullptr) return nullptr;
    TS_ASSIGN_OR_RETURN(FolderContents contents, ContentsOf(listed->objects, ReserveFreely));
    return std::make_shared<const FolderContents>(std::move(contents));
  }

  bool IsBlindTo(const std::string& stem) const override {
    return Neighbours(stem).value_or(nullptr) == nullptr;
  }

  void Anticipate(std::span<const std::string> children) const override {
    std::vector<BlobPointer> known;
    std::vector<std::string> unknown;
    for (const std::string& child : children) {
      const auto listed = Neighbours(child);
      if (!listed.ok()) return;
      if (*listed == nullptr) {
        unknown.push_back(path_ + child);
      } else if (const remote::Object* object = (*listed)->Find(path_ + child)) {
        known.push_back(mount_.store_->BlobOf(*object));
      }
    }
    remote::ObjectStore::CacheStarts(known);
    std::vector<absl::StatusOr<BlobPointer>> blobs = mount_.index_.Probe(unknown);
    for (size_t i = 0; i < unknown.size(); ++i)
      probed_[unknown[i].substr(path_.size())] = walk_->Noting(std::move(blobs[i]));
  }

  std::shared_ptr<const BlobFinder> FilesOfArray(const std::string& /*name*/,
                                                 const BlobPointer& metadata) const override {
    return std::make_shared<const ArrayObjects>(mount_, path_, metadata);
  }

 private:
  // The consolidated metadata of this folder, or of one above it, which has that path.
  struct Consolidated {
    std::string path;
    std::shared_ptr<const format::ZarrGroup> group;
  };

  // Returns a listing that would have `child`, or null if there can be none.
  absl::StatusOr<RemoteIndex::ListedPointer> Neighbours(const std::string& child) const {
    TS_RETURN_IF_ERROR(walk_->failure);
    if (whole_ != nullptr || !mount_.store_->can_list()) return whole_;
    TS_ASSIGN_OR_RETURN(auto listed, walk_->Noting(mount_.index_.ListAround(path_, child, since_)));
    return listed->is_complete ? std::move(listed) : nullptr;
  }

  absl::StatusOr<FolderContents> ContentsOf(std::span<const remote::Object> objects,
                                            const Cache::Reserve& reserve) const {
    FolderContents contents;
    for (const remote::Object& object : objects) {
      const bool is_folder = object.path.ends_with('/');
      const std::string name =
          object.path.substr(path_.size(), object.path.size() - path_.size() - (is_folder ? 1 : 0));
      if (IsPlainPath(name) && name.find('/') == std::string::npos)
        TS_RETURN_IF_ERROR(
            contents.Add(mount_.formats_, path_, name, !is_folder, is_folder, reserve));
    }
    contents.Sort();
    return contents;
  }

  ContentsOrError ListConsolidated() const {
    absl::Status denial;
    for (const char* name : {"zarr.json", ".zmetadata"}) {
      if (consolidated_.group != nullptr) break;
      const absl::StatusOr<std::optional<File>> file = Open(name);
      TS_RETURN_IF_ERROR(walk_->failure);
      denial.Update(file.status());
      if (!file.ok() || !*file) continue;
      TS_ASSIGN_OR_RETURN(
          auto group, format::ParseOnce<format::ZarrGroup>(mount_.cache_, "group " + path_ + name,
                                                           **(*file)->blob, format::ReadZarrGroup));
      if (!group->members.empty()) consolidated_ = {path_, std::move(group)};
    }
    if (consolidated_.group == nullptr) {
      return Error(ErrorReason::kUnsupportedFormat,
                   "a URL cannot be listed, unless it is a Zarr store with consolidated metadata; "
                   "its tensors can still be asked for by name%s%s",
                   denial.ok() ? "" : "; ", denial.message());
    }
    std::set<std::string> folders;
    for (const std::string& member : consolidated_.group->members) {
      const std::string path = consolidated_.path + member + '/';
      if (path.starts_with(path_) && path != path_)
        folders.insert(path.substr(0, path.find('/', path_.size()) + 1));
    }
    std::vector<remote::Object> objects;
    objects.reserve(folders.size());
    for (const std::string& folder : folders) objects.push_back({folder});
    TS_ASSIGN_OR_RETURN(FolderContents contents, ContentsOf(objects, ReserveFreely));
    return std::make_shared<const FolderContents>(std::move(contents));
  }

  const RemoteMount& mount_;
  const std::shared_ptr<Walk> walk_;
  const std::string path_;
  mutable absl::Time since_ = absl::InfinitePast();  // What is older than this does not count.
  mutable RemoteIndex::ListedPointer whole_;
  mutable std::map<std::string, absl::StatusOr<BlobPointer>> probed_;
  mutable Consolidated consolidated_;
};

absl::StatusOr<std::unique_ptr<Folder>> RemoteMount::Root() {
  return std::make_unique<RemoteFolder>(*this, std::make_shared<Walk>(), "");
}

}  // namespace tensorslice::server
