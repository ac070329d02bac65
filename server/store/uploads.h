// Everything that changes the data directory.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "catalog.h"
#include "directory_mount.h"
#include "search.h"
#include "server/store.h"
#include "staging.h"

namespace tensorslice::server {

// It is thread-safe.
class Uploads {
 public:
  // The references must outlive it.
  Uploads(const DirectoryTree& tree, DirectoryMount& mount, const Catalog& catalog,
          std::optional<int64_t> quota_bytes)
      : tree_(tree), mount_(mount), catalog_(catalog), staging_(tree, quota_bytes) {}

  // Shows that the directory can be written, and removes what dead servers left in it.
  absl::Status Prepare();

  absl::StatusOr<std::unique_ptr<Upload>> Begin(std::string_view name, const TensorSpec& spec,
                                                UploadOptions options);
  absl::Status Delete(std::string_view name, std::string_view if_version);

 private:
  class PendingUpload;
  enum class Action : uint8_t { kCreate, kReplace, kAlreadyDone };

  // Returns what an upload of `info` has to do as things stand, or why it must not.
  absl::StatusOr<Action> ChooseAction(const TensorInfo& info, const UploadOptions& options) const;

  // Opens the directories from the root to the one for `name`: as many as exist or, if `create`,
  // all.
  absl::StatusOr<std::vector<Directory>> OpenDirectories(std::string_view name, bool create) const;

  // Finds the claims to `name`, with its upload as the volume has it now and not as any cache does.
  SearchResult SearchAfresh(std::string_view name) const;

  // Only the file's own header can prove it, so a damaged file never counts. Nor does a link.
  bool IsUpload(const Claim& claim, std::string_view name) const;

  absl::StatusOr<Staging::Lock> LockFor(std::string_view name);
  void Forget(std::string_view name) const;

  // `staged` is null for the repeat of an upload that got through.
  absl::Status Publish(const TensorInfo& info, const UploadOptions& options, StagedFile* staged);

  const DirectoryTree& tree_;
  DirectoryMount& mount_;
  const Catalog& catalog_;
  Staging staging_;
};

}  // namespace tensorslice::server
