// A place that holds files, as the catalog and listings see it. They know no system call.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "aliases.h"
#include "format/formats.h"
#include "storage/blob.h"

namespace tensorslice::server {

// Two names lead to one file or folder if they give the same id.
using FileId = std::pair<uint64_t, uint64_t>;

// One way in which a file or a folder can have a part in names. It may have several.
struct FolderEntry {
  enum class Role : uint8_t {
    kTensor,  // The label is the stem of a file.
    kKeys,    // The label is that and a '/'.
    kArray,   // The label is that of a folder, which may be a Zarr array.
    kFolder,  // The label is that and a '/'.
    kFile,    // The label is the name of a file, which may be one that is not served.
  };

  std::string label;
  std::string file_name;
  Role role = Role::kFile;
  bool may_be_folder = false;  // This is for kFile.
  std::optional<Alias::Kind> alias;
  const format::Format* format = nullptr;
};

struct FolderContents {
  // Adds a file or a folder, or both for a link, which may lead to either. `folder` is the path of
  // their own. Call Sort after the last.
  absl::Status Add(const format::FormatTable& formats, std::string_view folder,
                   const std::string& name, bool may_be_file, bool may_be_folder,
                   const Cache::Reserve& reserve);
  void Sort();

  // Returns the entries that have this label.
  std::span<const FolderEntry> With(std::string_view label) const;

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

  virtual ~Folder() = default;

  // It leads here from the mount's root, and is empty or ends in '/'.
  virtual const std::string& path() const = 0;
  virtual absl::StatusOr<FileId> Id() const = 0;

  // Returns null if `child` is missing or no folder.
  virtual absl::StatusOr<std::unique_ptr<Folder>> Enter(const std::string& child) const = 0;

  // Returns no value if `child` is missing or a folder, and fails if there is no telling.
  virtual absl::StatusOr<std::optional<File>> Open(const std::string& child) const = 0;

  using ContentsOrError = absl::StatusOr<std::shared_ptr<const FolderContents>>;
  virtual ContentsOrError List() const = 0;

  // Returns at least the entries that are labelled `stem`, with a '/' or an extension or without.
  // It may lack the latest uploads, which a look-up finds by their usual names.
  virtual ContentsOrError ListAround(const std::string& /*stem*/) const { return List(); }

  // If so, Enter cannot tell whether a folder exists, and each Open of `stem` may be a round trip.
  virtual bool IsBlindTo(const std::string& /*stem*/) const { return false; }

  // Says that these are about to be opened, and their headers read. It may wait for all at once.
  virtual void Anticipate(std::span<const std::string> /*children*/) const {}

  // Returns the files below it, for as long as `metadata`, which Open has given for `name`, stays.
  virtual std::shared_ptr<const BlobFinder> FilesOfArray(const std::string& name,
                                                         const BlobPointer& metadata) const = 0;

  // Whether `entry`, which is one of this folder's, is a file in no format of ours.
  bool IsForeignFile(const FolderEntry& entry) const;

  // Does what Open does, for a plain path of any number of parts.
  absl::StatusOr<std::optional<File>> OpenBelow(const std::string& path) const;

  // Does the same for a file that another one needs, such as a shard.
  virtual absl::StatusOr<std::optional<File>> OpenCompanion(const std::string& path) const {
    return OpenBelow(path);
  }
};

// It is thread-safe, and must outlive its folders.
class Mount {
 public:
  virtual ~Mount() = default;
  virtual absl::StatusOr<std::unique_ptr<Folder>> Root() = 0;
};

}  // namespace tensorslice::server
