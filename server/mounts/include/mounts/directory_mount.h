#pragma once

#include <filesystem>
#include <string>

#include "absl/functional/function_ref.h"
#include "budget/cache.h"
#include "budget/lru_cache.h"
#include "mounts/directory.h"
#include "mounts/mount.h"
#include "storage/file_blob.h"

namespace tensorslice::server {

// A directory of this machine. It keeps recently used files open, and listings in the cache, and
// checks on each use that those still hold.
class DirectoryMount final : public Mount {
 public:
  struct Options {  // As in StoreOptions.
    bool follow_outside_links = false;
    bool immutable = false;
    ReadMode read_mode = ReadMode::kMap;
    int64_t idle_files = 0;
  };

  // `root` is absolute, and `cache` must outlive the mount.
  DirectoryMount(std::filesystem::path root, const Options& options, Cache& cache)
      : tree_(std::move(root), options.follow_outside_links),
        options_(options),
        cache_(cache),
        open_files_(options.idle_files) {}

  const DirectoryTree& tree() const { return tree_; }

  // Runs `change`, which adds or removes an upload or a folder for one, in such a way that look-ups
  // need not read `directory` again. Changes must not overlap.
  absl::Status Change(const Directory& directory, absl::FunctionRef<absl::Status()> change);

  // Closes the file as soon as no call reads it, which frees its space if it was unlinked.
  void Close(const std::string& path) { open_files_.Erase(path); }
  void NoteUse(const std::string& path) override { open_files_.Find(path); }
  void CloseFilesUnusedSince(absl::Time time) override { open_files_.DropUnusedSince(time); }
  std::string local_path() const override;
  BlobPointer WithoutDescriptor(BlobPointer file) override;

 private:
  class ArrayFiles;
  class ClosedFile;
  class DirectoryFolder;

  // Only our own changes have led from the state that has `fingerprint` to `status`.
  struct OwnChanges {
    std::string fingerprint;
    io::FileStatus status;
  };

  absl::StatusOr<FolderPointer> OpenRoot(Purpose purpose) override;

  // Returns the file as it is now, or null if it is missing, and does not keep it open.
  absl::StatusOr<BlobPointer> OpenOnce(const std::string& path);

  // Returns a fingerprint of the directory that our own changes leave as it is.
  std::string ForeignFingerprint(const Directory& directory, const io::FileStatus& status);

  const DirectoryTree tree_;
  const Options options_;
  Cache& cache_;
  LruCache<FileBlob> open_files_;
  LruCache<OwnChanges> own_changes_{1024};
};

}  // namespace tensorslice::server
