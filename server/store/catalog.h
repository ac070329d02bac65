// Finds the file behind a name. Nothing is scanned ahead of time: a name says which few files could
// hold it, and those are probed on each call, so the cost does not grow with the store and a change
// on disk shows at once.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "mount.h"
#include "server/store.h"
#include "shared_parts.h"

namespace tensorslice::server {

using ContentsPointer = std::shared_ptr<const format::Contents>;

// A file whose header is sound.
struct ParsedFile {
  BlobPointer blob;
  ContentsPointer contents;

  bool is_upload() const { return !contents->upload_id().empty(); }
  const std::string& version() const {
    return is_upload() ? contents->upload_id() : blob->description().version;
  }
};

// A tensor that can be served.
struct FoundTensor {
  ParsedFile file;
  format::StoredTensor stored;
  std::shared_ptr<const BlobFinder> chunk_files;
  std::vector<std::string> visited;  // Catalog::Find sets it, as in a SearchResult.

  std::vector<BlobPointer> described_by;  // As in a StoredArray.

  StoredArray ToStoredArray() const {
    return {file.blob, stored, chunk_files, file.version(), described_by};
  }
  TensorInfo Describe(std::string_view name, Attributes attributes = Attributes::kSmall) const;
};

// It is thread-safe, and its calls may block. Those with `visited` add the paths that their outcome
// depends on, beside that of `folder`.
class Catalog {
 public:
  // The references must outlive it. All its names start with `prefix`, which is empty or ends in
  // '/'.
  Catalog(Mount& mount, const format::FormatTable& formats, SharedParts& resources,
          std::string prefix = "")
      : mount_(mount), formats_(formats), resources_(resources), prefix_(std::move(prefix)) {}

  const std::string& prefix() const { return prefix_; }

  Mount& mount() const { return mount_; }
  const format::FormatTable& formats() const { return formats_; }

  // Returns the one tensor of that name.
  absl::StatusOr<FoundTensor> Find(std::string_view name) const;

  // Returns the labels of the Zarr or HDF5 group, or of the file, that has this name.
  absl::StatusOr<format::Labels> LabelsOfGroup(std::string name) const;

  // Parses the header once, however many callers ask, and keeps it in the cache.
  absl::StatusOr<ParsedFile> Parse(const absl::StatusOr<BlobPointer>& blob,
                                   const format::Format& format) const;
  void Forget(const std::string& path, const format::Format& format) const;

  // Returns no value unless the folder is a Zarr array.
  absl::StatusOr<std::optional<FoundTensor>> OpenArray(const Folder& folder,
                                                       std::vector<std::string>& visited) const;

  // Returns no value unless the folder is a Zarr group.
  absl::StatusOr<std::optional<format::Labels>> OpenGroup(const Folder& folder) const;

  // Returns what the alias of a file or folder in `folder` stands for, or null if that is missing.
  absl::StatusOr<std::unique_ptr<Folder>> Enter(const Folder& folder, Alias::Kind alias,
                                                const std::string& file_name,
                                                std::vector<std::string>& visited) const;

 private:
  std::string KeyOf(const std::string& path, const format::Format& format) const;
  absl::StatusOr<format::Contents> Read(const Blob& blob, const format::HeaderSource& file,
                                        const format::Format& format) const;
  absl::StatusOr<std::unique_ptr<Folder>> EnterMainRevision(
      const Folder& repository, std::vector<std::string>& visited) const;

  Mount& mount_;
  const format::FormatTable& formats_;
  SharedParts& resources_;
  const std::string prefix_;
};

// Returns what `entry` of `file`, which must name no shard, stands for.
absl::StatusOr<FoundTensor> TensorOf(const ParsedFile& file, const format::Contents::Entry& entry);

// Fails with kUnsupportedFormat unless the folder is a Zarr array or group.
absl::Status CheckZarrMetadata(const Folder& folder);

void AddLabels(const format::Labels& labels, Attributes attributes, TensorInfo& info);

// Fails unless `wanted` is empty or the file's version.
absl::Status CheckVersion(std::string_view name, const ParsedFile& file, std::string_view wanted);

}  // namespace tensorslice::server
