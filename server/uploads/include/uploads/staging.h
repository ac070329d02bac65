// Where uploads are written before anyone may see them: a hidden directory at the top of the data
// directory, and of each mount within it, since no file can be renamed from one mount to another.
// Replicas agree through flock alone, which the system releases when its holder dies:
//
// - The file "lock" is held to stage, publish or delete an upload. It makes checking a condition
//   and acting on it one step.
// - Each staged file is held by its writer, so one that can be locked is a leftover.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "io/file.h"
#include "mounts/directory.h"

namespace tensorslice::server {

// Removes itself unless it was published.
class StagedFile {
 public:
  StagedFile(Directory directory, std::string file_name, io::File file);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  const io::File& file() const { return file_; }

  // Renames the file to `child` of `target`, under the lock. `child` may exist only if `replace`.
  absl::Status Publish(const Directory& target, const std::string& child, bool replace);

 private:
  Directory directory_;
  std::string file_name_;  // Empty once the file is published.
  io::File file_;
};

// It is thread-safe.
class Staging {
 public:
  // Excludes all other threads and replicas while it lives.
  struct Lock {
    std::unique_lock<std::mutex> in_process;
    std::vector<io::File> files;
    std::optional<Directory> directory;  // Files are staged here.
  };

  Staging(const DirectoryTree& tree, std::optional<int64_t> quota_bytes)
      : tree_(tree), quota_bytes_(quota_bytes) {}

  // Takes the lock for changing the directory `target`. Gives up after some seconds, in case
  // the replica that has the lock is frozen.
  absl::StatusOr<Lock> Acquire(const Directory& target);

  // Removes what dead writers left.
  static absl::Status RemoveLeftovers(const Lock& lock);

  // Returns a new file of its final size, which can be published in or below `target`, and counts
  // against the quota from now on. Errors will speak of it as `name`.
  absl::StatusOr<std::unique_ptr<StagedFile>> Stage(const Directory& target, std::string name,
                                                    int64_t bytes);

 private:
  absl::Status LockAt(const Directory& top, Lock& lock) const;
  absl::Status CheckQuota(int64_t wanted_bytes) const;

  const DirectoryTree& tree_;
  std::optional<int64_t> quota_bytes_;
  std::mutex mutex_;  // Guards no field, and spares this process's threads the polling.
};

}  // namespace tensorslice::server
