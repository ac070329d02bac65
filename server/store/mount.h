// A place that holds files, as the catalog and listings see it. They know no system call.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "format/formats.h"
#include "server/blob.h"

namespace tensorslice::server {

// Two names lead to one file or folder if they give the same id.
using FileId = std::pair<uint64_t, uint64_t>;

struct FolderEntry {
  // This is its part of the tensors' names: "a" for a.npy, but "a/" for a.safetensors or a folder
  // a. A file in no format has its own name.
  std::string label;
  std::string file_name;
  const format::Format* format = nullptr;
  bool may_be_folder = false;
};

struct FolderContents {
  // Adds a file or a folder, or both for a link, which may lead to either. Call Sort after the
  // last.
  void Add(const std::string& name, bool may_be_file, bool may_be_folder);
  void Sort();

  // Returns the entries whose labels do not come before `label`.
  std::span<const FolderEntry> From(std::string_view label) const;

  std::vector<FolderEntry> entries;  // They are ordered by label, and include hidden ones.
  std::vector<FolderEntry> indexes;  // These repeat the entries whose formats have shards.
};

// An open folder, for one thread at a time. Its calls may block. `child` is one plain part of a
// path.
class Folder {
 public:
  struct File {
    FileId id;
    absl::StatusOr<BlobPointer> blob;  // An error here is the file's own.
  };

  // A look-up finds uploads by their usual names, so it can do with contents that lack the latest.
  enum class Purpose : uint8_t { kListing, kLookUp };

  virtual ~Folder() = default;

  // It leads here from the mount's root, and is empty or ends in '/'.
  virtual const std::string& path() const = 0;
  virtual absl::StatusOr<FileId> Id() const = 0;

  // Returns null if `child` is missing or no folder.
  virtual absl::StatusOr<std::unique_ptr<Folder>> Enter(const std::string& child) const = 0;

  // Returns no value if `child` is missing or a folder, and fails if there is no telling.
  virtual absl::StatusOr<std::optional<File>> Open(const std::string& child) const = 0;

  virtual absl::StatusOr<std::shared_ptr<const FolderContents>> List(Purpose purpose) const = 0;

  // Whether `entry`, which is one of this folder's, holds no tensors in a format of ours.
  bool IsSkipped(const FolderEntry& entry) const;
};

// It is thread-safe, and must outlive its folders.
class Mount {
 public:
  virtual ~Mount() = default;
  virtual absl::StatusOr<std::unique_ptr<Folder>> Root() = 0;
};

}  // namespace tensorslice::server
