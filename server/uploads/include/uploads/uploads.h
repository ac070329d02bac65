// Everything that changes the data directory.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "catalog/catalog.h"
#include "format/safetensors.h"
#include "mounts/directory_mount.h"
#include "uploads/staging.h"

namespace tensorslice::server {

// What is uploaded: one tensor, or members whose bytes follow each other.
using UploadSpec = std::variant<TensorSpec, std::vector<format::KeyedSpec>>;

// An upload under way. Nobody sees it before Commit, and destroying it earlier leaves nothing
// behind. Use it from one thread at a time.
class Upload {
 public:
  virtual ~Upload() = default;

  // Takes the next row-major, little-endian bytes. Fails on more than were announced.
  virtual absl::Status Append(std::span<const std::span<const std::byte>> pieces) = 0;
  absl::Status Append(std::span<const std::byte> bytes) { return Append(std::span(&bytes, 1)); }

  // Makes the upload durable and then visible, atomically. Fails if bytes are missing. Members are
  // described as one vector of all their bytes.
  virtual absl::StatusOr<TensorInfo> Commit() = 0;
};

// It is thread-safe. A `whole_name` starts with the catalog's prefix, and a `name` is the rest.
class Uploads {
 public:
  // The references must outlive this object.
  Uploads(DirectoryMount& mount, const Catalog& catalog, std::optional<int64_t> quota_bytes)
      : tree_(mount.tree()), mount_(mount), catalog_(catalog), staging_(tree_, quota_bytes) {}

  // Shows that the directory can be written, and removes what dead servers left in it.
  absl::Status Prepare();

  absl::StatusOr<std::unique_ptr<Upload>> Begin(std::string_view whole_name, const UploadSpec& spec,
                                                UploadOptions options);
  absl::Status Delete(std::string_view whole_name, std::string_view if_version);

 private:
  class PendingUpload;
  enum class Action : uint8_t { kCreate, kReplace, kAlreadyDone };

  // What an upload will be, once it is published.
  struct Promise {
    std::string header;
    TensorInfo whole;                 // As Commit returns it.
    std::vector<TensorInfo> tensors;  // As look-ups will describe them.
    UploadOptions options;
  };

  static absl::StatusOr<Promise> MakePromise(std::string_view whole_name, const UploadSpec& spec,
                                             UploadOptions options);

  // Returns what the upload has to do as things stand, or why it must not.
  absl::StatusOr<Action> ChooseAction(const Promise& promise) const;

  // Fails unless the upload that already has this id looks as promised.
  absl::Status CheckRepeat(const Promise& promise) const;

  // Fails if another file has a name that the upload's members need.
  absl::Status CheckMembers(const Promise& promise) const;

  // Opens the directories from the root to the one for `name`: as many as exist or, if `create`,
  // all.
  absl::StatusOr<std::vector<Directory>> OpenDirectories(std::string_view name, bool create) const;

  // Finds the claims to `name`, with its upload as the volume has it now and not as any cache does.
  // An upload of members claims the name by its header.
  absl::StatusOr<std::vector<Claim>> ClaimsAfresh(std::string_view name) const;

  // Only a file's own header proves it an upload, so a damaged file never counts. Nor does a link.
  bool IsUpload(const Claim& claim, std::string_view name) const;

  std::string_view WithoutPrefix(std::string_view whole_name) const {
    return whole_name.substr(catalog_.prefix().size());
  }

  absl::StatusOr<Staging::Lock> LockFor(std::string_view name);
  void Forget(std::string_view name) const;

  // `staged` is null for the repeat of an upload that got through.
  absl::Status Publish(const Promise& promise, StagedFile* staged);

  const DirectoryTree& tree_;
  DirectoryMount& mount_;
  const Catalog& catalog_;
  Staging staging_;
};

}  // namespace tensorslice::server
