// Everything that changes the data directory.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "catalog.h"
#include "server/store.h"
#include "staging.h"

namespace tensorslice::server {

// Thread-safe.
class Uploads {
 public:
  Uploads(const Tree& tree, OpenFiles& files, const Catalog& catalog,
          std::optional<int64_t> quota_bytes)
      : tree_(tree), files_(files), catalog_(catalog), staging_(tree, quota_bytes) {}

  // Shows that the directory can be written, and removes what dead servers left in it.
  absl::Status Prepare();

  absl::StatusOr<std::unique_ptr<Upload>> Begin(std::string_view name, const TensorSpec& spec,
                                                UploadOptions options);
  absl::Status Delete(std::string_view name, std::string_view if_version);

 private:
  class Transfer;
  enum class Action : uint8_t { kCreate, kReplace, kAlreadyDone };

  // What an upload of `info` has to do as things stand, or why it must not.
  absl::StatusOr<Action> Decide(const TensorInfo& info, const UploadOptions& options) const;

  // The directories from the root to the one for `name`: as many as exist or, if `create`, all.
  absl::StatusOr<std::vector<Directory>> Descend(std::string_view name, bool create) const;

  // The claims to `name`, with its upload as the volume has it now and not as any cache does.
  Findings SearchAfresh(std::string_view name) const;

  absl::StatusOr<Staging::Lock> LockFor(std::string_view name);

  // `staged` is null for the repeat of an upload that got through.
  absl::Status Publish(const TensorInfo& info, const UploadOptions& options, StagedFile* staged);

  const Tree& tree_;
  OpenFiles& files_;
  const Catalog& catalog_;
  Staging staging_;
};

}  // namespace tensorslice::server
