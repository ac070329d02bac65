#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "budget/cache.h"
#include "budget/lru_cache.h"
#include "directory.h"
#include "mount.h"
#include "server/store.h"

namespace tensorslice::server {

// The data directory as a mount. It keeps recently used files open, and folders' contents in the
// cache, and checks on each use that those still hold.
class DirectoryMount final : public Mount {
 public:
  // The first three must outlive it.
  DirectoryMount(const DirectoryTree& tree, const format::FormatTable& formats, Cache& cache,
                 const StoreOptions& options)
      : tree_(tree),
        formats_(formats),
        cache_(cache),
        options_(options),
        open_files_(options.idle_files) {}

  absl::StatusOr<std::unique_ptr<Folder>> Root() override;

  // Runs `change`, which adds or removes an upload or a folder for one, in such a way that look-ups
  // need not read `directory` again. Changes must not overlap.
  absl::Status Change(const Directory& directory, absl::FunctionRef<absl::Status()> change);

  // Closes the file as soon as no call reads it, which frees its space if it was unlinked.
  void Close(const std::string& path) { open_files_.Erase(path); }
  void CloseFilesUnusedSince(absl::Time time) { open_files_.DropUnusedSince(time); }

 private:
  class ArrayFiles;
  class DirectoryFolder;

  // Only our own changes have led from the state that has `fingerprint` to `status`.
  struct OwnChanges {
    std::string fingerprint;
    io::FileStatus status;
  };

  // Returns a fingerprint of the directory that our own changes leave as it is.
  std::string ForeignFingerprint(const Directory& directory, const io::FileStatus& status);

  const DirectoryTree& tree_;
  const format::FormatTable& formats_;
  Cache& cache_;
  const StoreOptions options_;
  LruCache<FileBlob> open_files_;
  LruCache<OwnChanges> own_changes_{1024};
};

}  // namespace tensorslice::server
