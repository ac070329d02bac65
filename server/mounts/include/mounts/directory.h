// The data directory, and the only way into it. Paths are walked one entry at a time from open
// descriptors, and where a link has led is checked on the descriptor that it led to, so swapping a
// link between check and use gains nothing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "io/file.h"

namespace tensorslice::server {

// An open directory. `child` is one plain part of a path, except that Examine takes several.
class Directory {
 public:
  // `path` leads here from the data directory: it is empty, or ends in '/'.
  Directory(int descriptor, std::string path)
      : file_(descriptor, path.empty() ? "." : path), path_(std::move(path)) {}

  const io::File& file() const { return file_; }
  int descriptor() const { return file_.descriptor(); }
  const std::string& path() const { return path_; }

  // Returns the status of the entry itself, even if it is a link, or no value if there is none.
  absl::StatusOr<std::optional<io::FileStatus>> Examine(const std::string& child) const;

  // Visits every entry but "." and "..", with its DT_ type, until `visit` fails.
  absl::Status Scan(
      absl::FunctionRef<absl::Status(const std::string& child, unsigned type)> visit) const;

  absl::Status Sync() const;

  // Makes the next look-up of `child` see what other machines have done to it, whatever the file
  // system has cached.
  void Revalidate(const std::string& child) const;

 private:
  io::File file_;
  std::string path_;
};

// It is thread-safe.
class DirectoryTree {
 public:
  enum class Purpose : uint8_t { kRead, kWrite };

  // `root` is absolute. Only reads may ever follow a link out of it.
  DirectoryTree(std::filesystem::path root, bool follow_outside_links)
      : root_(std::move(root)), follow_outside_links_(follow_outside_links) {}

  const std::filesystem::path& root_path() const { return root_; }

  // Opens the root anew, so that even replacing the whole directory is noticed.
  absl::StatusOr<Directory> Root() const;

  // Returns no value if `child` is missing or no directory.
  absl::StatusOr<std::optional<Directory>> Enter(const Directory& parent, const std::string& child,
                                                 Purpose purpose = Purpose::kRead) const;

  // Returns the status of what the link `child` leads to.
  absl::StatusOr<io::FileStatus> ExamineTarget(const Directory& parent,
                                               const std::string& child) const;

  // Opens `child` for reading, without waiting even if it has just become a pipe.
  absl::StatusOr<io::File> Open(const Directory& parent, const std::string& child) const;

  // Opens a plain path from the root in few system calls. Returns no value if there is no such
  // file, and fails if a link is on the way.
  absl::StatusOr<std::optional<io::File>> OpenDirectly(const std::string& path) const;

  // Returns the status of whatever `path` leads to, without checking that it lies within the tree.
  std::optional<io::FileStatus> StatUnchecked(const std::string& path) const;

 private:
  absl::StatusOr<io::File> Follow(const Directory& parent, const std::string& link) const;
  absl::Status CheckInside(const io::File& target, Purpose purpose) const;

  const std::filesystem::path root_;
  const bool follow_outside_links_;
};

}  // namespace tensorslice::server
