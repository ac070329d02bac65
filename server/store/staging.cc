#include "staging.h"

#include <dirent.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

#include "tensorslice/error.h"
#include "tensorslice/internal/random_id.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "upload_format.h"

namespace tensorslice::server {
namespace {

constexpr const char* kStagingDirectory = ".tensorslice";
constexpr const char* kLockFile = "lock";
constexpr const char* kStagedSuffix = ".partial";
constexpr std::chrono::seconds kLockTimeout{30};

// False if someone else has the lock.
absl::StatusOr<bool> TryLock(const io::File& file) {
  if (flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  return io::ErrnoError(errno, "lock", file.name());
}

// The size of the finished uploads in and below `directory`. Links are not followed: what they lead
// to is either counted where it is, or outside.
absl::StatusOr<int64_t> UploadBytes(const Tree& tree, const Directory& directory) {
  const std::string_view suffix = SuffixOf(FileKind::kUpload);
  std::vector<std::string> children;
  const absl::Status scanned = directory.Scan([&](std::string_view child, unsigned type) {
    if (!child.starts_with('.') &&
        (type == DT_DIR || type == DT_UNKNOWN || child.ends_with(suffix))) {
      children.emplace_back(child);
    }
  });
  if (absl::IsPermissionDenied(scanned) || absl::IsNotFound(scanned)) return 0;  // lost+found, say.
  TS_RETURN_IF_ERROR(scanned);

  int64_t total = 0;
  for (const std::string& child : children) {
    TS_ASSIGN_OR_RETURN(const auto entry, directory.Examine(child));
    if (entry && S_ISREG(entry->st_mode) && child.ends_with(suffix)) total += entry->st_size;
    if (!entry || !S_ISDIR(entry->st_mode)) continue;
    TS_ASSIGN_OR_RETURN(const auto below, tree.Enter(directory, child, Tree::Purpose::kWrite));
    if (!below) continue;
    TS_ASSIGN_OR_RETURN(const int64_t bytes, UploadBytes(tree, *below));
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
  // The flag guards against writers that do not take the lock. NFS lacks it.
  if (!rename(replace ? 0 : RENAME_NOREPLACE) && (errno != EINVAL || !rename(0))) {
    return io::ErrnoError(errno, "publish", file_.name());
  }
  file_name_.clear();
  return absl::OkStatus();
}

absl::StatusOr<Staging::Lock> Staging::Acquire() {
  const auto deadline = std::chrono::steady_clock::now() + kLockTimeout;
  std::unique_lock in_process(mutex_);
  TS_ASSIGN_OR_RETURN(const Directory root, tree_.Root());
  if (mkdirat(root.descriptor(), kStagingDirectory, 0777) != 0 && errno != EEXIST) {
    return io::ErrnoError(errno, "create the directory", kStagingDirectory);
  }
  TS_ASSIGN_OR_RETURN(auto directory, tree_.Enter(root, kStagingDirectory, Tree::Purpose::kWrite));
  if (!directory) {
    return Error(ErrorReason::kIoError, "%s is in the way: uploads need a directory of that name",
                 Quote(kStagingDirectory));
  }
  TS_ASSIGN_OR_RETURN(io::File file,
                      directory->file().OpenAt(kLockFile, O_RDWR | O_CREAT | O_NOFOLLOW));
  while (true) {
    TS_ASSIGN_OR_RETURN(const bool locked, TryLock(file));
    if (locked) return Lock{std::move(in_process), *std::move(directory), std::move(file)};
    if (std::chrono::steady_clock::now() > deadline) {
      return Error(ErrorReason::kOutOfResources, "another server has held %s/%s for over %d s",
                   kStagingDirectory, kLockFile, kLockTimeout.count());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

absl::StatusOr<int64_t> Staging::RemoveLeftovers(const Lock& lock) {
  const Directory& directory = lock.directory;
  std::vector<std::string> staged;
  TS_RETURN_IF_ERROR(directory.Scan([&](std::string_view child, unsigned) {
    if (child.ends_with(kStagedSuffix)) staged.emplace_back(child);
  }));
  int64_t live_bytes = 0;
  for (const std::string& child : staged) {
    // What cannot be proved dead, such as another user's file, stays.
    const auto file = directory.file().OpenAt(child, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
    if (file.ok() && TryLock(*file).value_or(false)) {
      unlinkat(directory.descriptor(), child.c_str(), 0);
    }
    TS_ASSIGN_OR_RETURN(const auto entry, directory.Examine(child));
    if (entry) live_bytes += entry->st_size;
  }
  return live_bytes;
}

absl::Status Staging::CheckQuota(int64_t staged_bytes, int64_t wanted_bytes) const {
  if (!quota_bytes_) return absl::OkStatus();
  TS_ASSIGN_OR_RETURN(const Directory root, tree_.Root());
  TS_ASSIGN_OR_RETURN(const int64_t finished_bytes, UploadBytes(tree_, root));
  const int64_t used = finished_bytes + staged_bytes;
  if (wanted_bytes <= *quota_bytes_ - used) return absl::OkStatus();
  return Error(ErrorReason::kQuotaExceeded,
               "the upload needs %s with its header, and uploads already take %s of the %s that "
               "--quota allows",
               FormatBytes(wanted_bytes), FormatBytes(used), FormatBytes(*quota_bytes_));
}

absl::StatusOr<std::unique_ptr<StagedFile>> Staging::Stage(std::string name, int64_t bytes) {
  TS_ASSIGN_OR_RETURN(Lock lock, Acquire());
  TS_ASSIGN_OR_RETURN(const int64_t staged_bytes, RemoveLeftovers(lock));
  TS_RETURN_IF_ERROR(CheckQuota(staged_bytes, bytes));

  std::string file_name = RandomId() + kStagedSuffix;
  const int descriptor = openat(lock.directory.descriptor(), file_name.c_str(),
                                O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return io::ErrnoError(errno, "create", name);
  auto staged = std::make_unique<StagedFile>(std::move(lock.directory), std::move(file_name),
                                             io::File(descriptor, std::move(name)));
  TS_RETURN_IF_ERROR(TryLock(staged->file()).status());  // Nobody else can have it yet.
  TS_RETURN_IF_ERROR(staged->file().Reserve(bytes));
  return staged;
}

}  // namespace tensorslice::server
