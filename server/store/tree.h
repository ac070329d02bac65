// The data directory, and the only way into it. Paths are walked one entry at a time from open
// descriptors, and where a link has led is checked on the descriptor that it led to, so swapping a
// link between check and use gains nothing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "expiring_cache.h"
#include "io/file.h"
#include "names.h"

namespace tensorslice::server {

struct DirectoryEntry {
  // Its part of those tensors' names: "a" for a.npy, but "a/" for a.safetensors or a directory a.
  std::string label;
  std::string file_name;
  // None for a directory, for a link that may lead to one, and for a file of no kind, whose label
  // is its name.
  std::optional<FileKind> kind;
  bool may_be_link = false;
};

struct DirectoryContents {
  std::vector<DirectoryEntry> entries;     // Ordered by label. Hidden ones too.
  std::vector<std::string> shard_indexes;  // The file names of the entries of that kind.

  std::span<const DirectoryEntry> Labelled(std::string_view label) const;
};

// An open directory. `child` is always one plain part of a path.
class Directory {
 public:
  // `path` leads here from the data directory: it is empty, or ends in '/'.
  Directory(int descriptor, std::string path)
      : file_(descriptor, path.empty() ? "." : path), path_(std::move(path)) {}

  const io::File& file() const { return file_; }
  int descriptor() const { return file_.descriptor(); }
  const std::string& path() const { return path_; }

  // The status of the entry itself, even if it is a link. None if there is no such entry.
  absl::StatusOr<std::optional<io::FileStatus>> Examine(const std::string& child) const;

  // Visits every entry but "." and "..", with its DT_ type.
  absl::Status Scan(absl::FunctionRef<void(std::string_view child, unsigned type)> visit) const;

  absl::Status Sync() const;

  // Makes the next look-up of `child` see what other machines have done to it, whatever the file
  // system has cached.
  void Revalidate(const std::string& child) const;

  bool IsSameAs(const Directory& other) const;

  // Whether a file can be renamed from here to `other`.
  bool SharesMountWith(const Directory& other) const;

 private:
  io::File file_;
  std::string path_;
};

// Whether two statuses are of one file.
bool SameFile(const io::FileStatus& a, const io::FileStatus& b);

// Whether, besides, nothing about it has changed between them.
bool SameState(const io::FileStatus& a, const io::FileStatus& b);

// Thread-safe.
class Tree {
 public:
  enum class Purpose : uint8_t { kRead, kWrite };

  // `root` is absolute. Only reads may ever follow a link out of it.
  Tree(std::filesystem::path root, bool follow_outside_links);
  ~Tree();

  // Opens the root anew, so that even replacing the whole directory is noticed.
  absl::StatusOr<Directory> Root() const;

  // None if `child` is missing or no directory.
  absl::StatusOr<std::optional<Directory>> Enter(const Directory& parent, const std::string& child,
                                                 Purpose purpose = Purpose::kRead) const;

  // The status of what the link `child` leads to.
  absl::StatusOr<io::FileStatus> ExamineTarget(const Directory& parent,
                                               const std::string& child) const;

  // Opens for reading, without waiting even if `child` has just become a pipe.
  absl::StatusOr<io::File> Open(const Directory& parent, const std::string& child) const;

  // The directory as it is now. It is scanned only if it may have changed since the last time.
  absl::StatusOr<std::shared_ptr<const DirectoryContents>> ContentsOf(
      const Directory& directory) const;

 private:
  struct Snapshot;

  absl::StatusOr<io::File> Follow(const Directory& parent, const std::string& link) const;
  absl::Status CheckInside(const io::File& target, Purpose purpose) const;

  std::filesystem::path root_;
  bool follow_outside_links_;
  mutable ExpiringCache<Snapshot> snapshots_;
};

}  // namespace tensorslice::server
