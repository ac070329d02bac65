// Ordinary files in folders, buckets and at URLs, served by name. They are the only state, so any
// number of servers may share them. docs/store.md has the naming rules and the format of uploads.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "budget/admission.h"
#include "catalog/catalog.h"
#include "joins/joins.h"
#include "remote/object_store.h"
#include "server/opener.h"
#include "storage/file_blob.h"
#include "uploads/uploads.h"

namespace tensorslice::server {

struct NamedMount {
  std::string name;
  std::string where;
};

struct StoreOptions {
  std::filesystem::path directory;  // Like a mount, it may also be a file, a bucket or a URL.
  bool writable = false;            // Applies to the first place that is a folder.
  bool follow_outside_links = false;
  bool immutable = false;  // The operator's word that only uploads ever change a file.
  ReadMode read_mode = ReadMode::kMap;
  std::optional<int64_t> quota_bytes;  // For all uploads together, finished or not.
  int64_t idle_files = 256;            // This many files that no call reads may stay open.
  std::vector<format::Format> declared_formats;
  std::optional<int64_t> cache_bytes;  // For chunks. By default a quarter of the memory.
  std::vector<NamedMount> mounts;
  std::vector<NamedJoin> joins;
  remote::RemoteOptions remote;
  int cores = 1;  // Bounds the processes that read local HDF5 files for one call.
};

// It is thread-safe. Every call but those that are brief, and the two about work, may block.
class Store : public Opener {
 public:
  // Parsed headers, folders and chunks count against the memory of `admission`.
  static absl::StatusOr<std::unique_ptr<Store>> Make(const StoreOptions& options,
                                                     const std::shared_ptr<Admission>& admission);

  // An open descriptor keeps a deleted file's space in use, so call this every second or so.
  virtual void CloseFilesUnusedSince(absl::Time time) = 0;

  virtual absl::StatusOr<TensorInfo> Info(const Stored& tensor,
                                          Attributes attributes = Attributes::kSmall,
                                          const Workers& waiters = Workers()) = 0;

  // Does what Info does for a tensor that OpenIfBrief would open. Otherwise it returns no value.
  virtual std::optional<TensorInfo> InfoIfBrief(const Stored& tensor) = 0;

  // Across a network, `waiters` share the round trips.
  virtual absl::StatusOr<Listing> List(const ListQuery& query, Skipped skipped,
                                       const Workers& waiters = Workers()) = 0;
  virtual Work WorkToList(std::string_view prefix) const = 0;

  // Returns labels whose attributes have a value.
  virtual absl::StatusOr<format::Labels> LabelsOfGroup(const Stored& group,
                                                       const Workers& waiters) = 0;

  virtual const ChunkCounts& chunk_counts() const = 0;
  virtual const remote::RequestCounts& remote_counts() const = 0;

  // Refuses at once whatever is already sure to fail. The store must outlive the upload.
  virtual absl::StatusOr<std::unique_ptr<Upload>> BeginUpload(std::string_view name,
                                                              const UploadSpec& spec,
                                                              const UploadOptions& options) = 0;

  // Removes an upload. Fails if `if_version` is not empty and is not the tensor's.
  virtual absl::Status Delete(std::string_view name, std::string_view if_version) = 0;
};

}  // namespace tensorslice::server
