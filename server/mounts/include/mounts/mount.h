// A mount is a place that holds files: a directory, a bucket or a URL. Its folders, and those of a
// zip archive, can be entered and listed, and give their files as blobs. They know no format.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "storage/blob.h"

namespace tensorslice::server {

// Whether `path` is relative, and each of its parts leads one level down.
bool IsPlainPath(std::string_view path);

// Two paths lead to one file or folder if they give the same id. Only a file system has ids.
using FileId = std::optional<std::pair<uint64_t, uint64_t>>;

// What a folder's listing says of one name. A link may lead to a file or to a folder.
struct Child {
  std::string name;
  bool may_be_file = false;
  bool may_be_folder = false;
};

// A folder gives the same pointer for as long as it keeps one listing, whose order is any.
using Children = std::shared_ptr<const std::vector<Child>>;

class Folder;
using FolderPointer = std::unique_ptr<const Folder>;

// An open folder. It is thread-safe, and its calls may block. `child` is one plain part of a path.
class Folder {
 public:
  struct File {
    absl::StatusOr<BlobPointer> blob;  // An error here is the file's own.
    FileId id = {};
  };

  explicit Folder(std::string path) : path_(std::move(path)) {}
  virtual ~Folder() = default;

  // Returns the path from the mount's root, which is empty or ends in '/'.
  const std::string& path() const { return path_; }
  virtual absl::StatusOr<FileId> Id() const { return FileId(); }

  // Returns null if `child` is missing or no folder.
  virtual absl::StatusOr<FolderPointer> Enter(const std::string& child) const = 0;

  // Returns no value if `child` is missing or a folder, and fails if there is no telling.
  virtual absl::StatusOr<std::optional<File>> Open(const std::string& child) const = 0;

  // Opens a file that another one needs, such as a shard, by a plain path of any number of parts.
  virtual absl::StatusOr<std::optional<File>> OpenBelow(const std::string& path) const;

  // Returns null if the mount has no listings.
  virtual absl::StatusOr<Children> List() const = 0;

  // Returns at least the children whose names are `stem`, with an extension or without, or null if
  // there is no telling. The latest uploads may be missing: a look-up finds those by their names.
  virtual absl::StatusOr<Children> ListAround(const std::string& /*stem*/) const { return List(); }

  // Whether ListAround would return null. Enter then takes any folder to exist, and each Open may
  // be a round trip.
  virtual bool IsUnlisted(const std::string& /*stem*/) const { return false; }

  // Says that these files are about to be opened, and their headers read. Across a network, it asks
  // for all of them at once.
  virtual void Anticipate(std::span<const std::string> /*children*/) const {}

  // Returns the files below the folder, which are valid for as long as `metadata`, a blob from
  // Open.
  virtual std::shared_ptr<const BlobFinder> ChunkFiles(const BlobPointer& metadata) const = 0;

 private:
  std::string path_;
};

// It is thread-safe, and must outlive its folders.
class Mount {
 public:
  // What a walk is for. To read a file whose changes may not show, the file is asked for anew.
  enum class Purpose : uint8_t { kDescribe, kRead };

  virtual ~Mount() = default;

  // Begins a walk. The folders of one walk ask the network about each name at most once.
  absl::StatusOr<FolderPointer> Root(Purpose purpose = Purpose::kDescribe);

  // Hides the root's other children, except from OpenBelow. Call it before any walk.
  void ShowOnly(Child child) { only_child_ = std::move(child); }

  // Whether calls wait for a network.
  virtual bool is_far() const { return false; }

  // Returns the root's absolute path, ending in '/', if that is on a local disk, or else nothing.
  virtual std::string local_path() const { return ""; }

  // Returns a blob of the same state of a file that keeps no descriptor, or else `file` itself. It
  // fails, where `file` would go on, once its path leads to another file.
  virtual BlobPointer WithoutDescriptor(BlobPointer file) { return file; }

  // Says that the open file at `path` is in use, although no folder has been asked for it.
  virtual void NoteUse(const std::string& /*path*/) {}
  virtual void CloseFilesUnusedSince(absl::Time /*time*/) {}

 private:
  virtual absl::StatusOr<FolderPointer> OpenRoot(Purpose purpose) = 0;

  std::optional<Child> only_child_;
};

}  // namespace tensorslice::server
