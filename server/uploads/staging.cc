#include "uploads/staging.h"

#include <dirent.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

#include "format/upload.h"
#include "io/file_state.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/random_id.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr const char* kStagingDirectory = ".tensorslice";
constexpr const char* kLockFile = "lock";
constexpr const char* kStagedSuffix = ".partial";
constexpr std::chrono::seconds kLockTimeout{30};

// Returns false if someone else has the lock.
absl::StatusOr<bool> TryLock(const io::File& file) {
  if (flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  return io::ErrnoError(errno, "lock", file.name());
}

// Returns the highest directory that is on the mount of `start`, or no value if that is `root`.
absl::StatusOr<std::optional<Directory>> TopOfOtherMount(const Directory& start,
                                                         const Directory& root) {
  TS_ASSIGN_OR_RETURN(const io::FileStatus root_status, root.file().Stat());
  TS_ASSIGN_OR_RETURN(io::File top, start.file().OpenAt(".", O_PATH));
  while (true) {
    TS_ASSIGN_OR_RETURN(const io::FileStatus status, top.Stat());
    if (io::SameFile(status, root_status)) return std::nullopt;
    TS_ASSIGN_OR_RETURN(io::File parent, top.OpenAt("..", O_PATH));
    TS_ASSIGN_OR_RETURN(const io::FileStatus above, parent.Stat());
    // Two mounts of one volume have the same device number. Renaming "." always fails, but the
    // mounts are compared first.
    if (above.st_dev != status.st_dev || io::SameFile(above, status) ||
        (renameat(top.descriptor(), ".", parent.descriptor(), ".") != 0 && errno == EXDEV)) {
      return Directory(dup(top.descriptor()), start.path());
    }
    top = std::move(parent);
  }
}

// Returns the size of the uploads in and below `directory`, finished or not. Links are not
// followed: what they lead to is either counted where it is, or outside. What cannot be read, such
// as lost+found, counts as empty.
absl::StatusOr<int64_t> UploadBytes(const DirectoryTree& tree, const Directory& directory,
                                    std::string_view suffix = format::kUploadSuffix) {
  std::vector<std::string> children;
  const absl::Status scanned = directory.Scan([&](const std::string& child, unsigned type) {
    if ((!child.starts_with('.') || child == kStagingDirectory) &&
        (type == DT_DIR || type == DT_UNKNOWN || child.ends_with(suffix))) {
      children.push_back(child);
    }
    return absl::OkStatus();
  });
  if (absl::IsPermissionDenied(scanned) || absl::IsNotFound(scanned)) return 0;
  TS_RETURN_IF_ERROR(scanned);

  int64_t total = 0;
  for (const std::string& child : children) {
    TS_ASSIGN_OR_RETURN(const auto entry, directory.Examine(child));
    if (entry && S_ISREG(entry->st_mode) && child.ends_with(suffix)) total += entry->st_size;
    if (!entry || !S_ISDIR(entry->st_mode)) continue;
    TS_ASSIGN_OR_RETURN(const auto below,
                        tree.Enter(directory, child, DirectoryTree::Purpose::kWrite));
    if (!below) continue;
    TS_ASSIGN_OR_RETURN(
        const int64_t bytes,
        UploadBytes(tree, *below, child == kStagingDirectory ? kStagedSuffix : suffix));
    total += bytes;
  }
  return total;
}

}  // namespace

StagedFile::StagedFile(Directory directory, std::string file_name, io::File file)
    : directory_(std::move(directory)), file_name_(std::move(file_name)), file_(std::move(file)) {}

StagedFile::~StagedFile() {
  if (!file_name_.empty()) unlinkat(directory_.descriptor(), file_name_.c_str(), 0);
}

absl::Status StagedFile::Publish(const Directory& target, const std::string& child, bool replace) {
  const auto rename = [&](unsigned flags) {
    return renameat2(directory_.descriptor(), file_name_.c_str(), target.descriptor(),
                     child.c_str(), flags) == 0;
  };
  bool published = rename(replace ? 0 : RENAME_NOREPLACE);
  // That flag guards against writers that do not take the lock. NFS lacks it, but a link is as
  // exclusive. Some FUSE file systems lack both.
  if (!published && errno == EINVAL) {
    if (linkat(directory_.descriptor(), file_name_.c_str(), target.descriptor(), child.c_str(),
               0) == 0) {
      return absl::OkStatus();
    }
    published = errno != EEXIST && rename(0);
  }
  if (!published) return io::ErrnoError(errno, "publish", file_.name());
  file_name_.clear();
  return absl::OkStatus();
}

// The root's lock covers the quota. A mount's covers servers that share only that mount.
absl::StatusOr<Staging::Lock> Staging::Acquire(const Directory& target) {
  Lock lock{std::unique_lock(mutex_)};
  TS_ASSIGN_OR_RETURN(const Directory root, tree_.Root());
  TS_RETURN_IF_ERROR(LockAt(root, lock));
  TS_ASSIGN_OR_RETURN(const std::optional<Directory> top, TopOfOtherMount(target, root));
  if (top) TS_RETURN_IF_ERROR(LockAt(*top, lock));
  return lock;
}

absl::Status Staging::LockAt(const Directory& top, Lock& lock) const {
  const auto deadline = std::chrono::steady_clock::now() + kLockTimeout;
  if (mkdirat(top.descriptor(), kStagingDirectory, 0777) != 0 && errno != EEXIST) {
    return io::ErrnoError(errno, "create the directory", kStagingDirectory);
  }
  TS_ASSIGN_OR_RETURN(lock.directory,
                      tree_.Enter(top, kStagingDirectory, DirectoryTree::Purpose::kWrite));
  if (!lock.directory) {
    return Error(ErrorReason::kIoError, "%s is in the way: uploads need a directory of that name",
                 Quote(kStagingDirectory));
  }
  TS_ASSIGN_OR_RETURN(io::File file,
                      lock.directory->file().OpenAt(kLockFile, O_RDWR | O_CREAT | O_NOFOLLOW));
  while (true) {
    TS_ASSIGN_OR_RETURN(const bool locked, TryLock(file));
    if (locked) break;
    if (std::chrono::steady_clock::now() > deadline) {
      return Error(ErrorReason::kOutOfResources, "another server has held %s/%s for over %d s",
                   kStagingDirectory, kLockFile, kLockTimeout.count());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  lock.files.push_back(std::move(file));
  return absl::OkStatus();
}

absl::Status Staging::RemoveLeftovers(const Lock& lock) {
  const Directory& directory = *lock.directory;
  return directory.Scan([&](const std::string& child, unsigned) {
    if (!child.ends_with(kStagedSuffix)) return absl::OkStatus();
    // What cannot be proved dead, such as another user's file, stays.
    const auto file = directory.file().OpenAt(child, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
    if (file.ok() && TryLock(*file).value_or(false))
      unlinkat(directory.descriptor(), child.c_str(), 0);
    return absl::OkStatus();
  });
}

absl::Status Staging::CheckQuota(int64_t wanted_bytes) const {
  if (!quota_bytes_) return absl::OkStatus();
  TS_ASSIGN_OR_RETURN(const Directory root, tree_.Root());
  TS_ASSIGN_OR_RETURN(const int64_t used, UploadBytes(tree_, root));
  if (wanted_bytes <= *quota_bytes_ - used) return absl::OkStatus();
  return Error(ErrorReason::kQuotaExceeded,
               "the upload needs %s with its header, and uploads already take %s of the %s that "
               "--quota allows",
               FormatBytes(wanted_bytes), FormatBytes(used), FormatBytes(*quota_bytes_));
}

absl::StatusOr<std::unique_ptr<StagedFile>> Staging::Stage(const Directory& target,
                                                           std::string name, int64_t bytes) {
  TS_ASSIGN_OR_RETURN(Lock lock, Acquire(target));
  TS_RETURN_IF_ERROR(RemoveLeftovers(lock));
  TS_RETURN_IF_ERROR(CheckQuota(bytes));

  std::string file_name = RandomId() + kStagedSuffix;
  const int descriptor = openat(lock.directory->descriptor(), file_name.c_str(),
                                O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return io::ErrnoError(errno, "create", name);
  auto staged = std::make_unique<StagedFile>(*std::move(lock.directory), std::move(file_name),
                                             io::File(descriptor, std::move(name)));
  TS_RETURN_IF_ERROR(TryLock(staged->file()).status());  // Nobody else can have it yet.
  TS_RETURN_IF_ERROR(staged->file().Reserve(bytes));
  return staged;
}

}  // namespace tensorslice::server
