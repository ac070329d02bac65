#include "server/store.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "listing.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "uploads.h"

namespace tensorslice::server {
namespace {

// What opening a name has needed of late. While all of it is still in memory, that is brief.
struct RecentName {
  std::weak_ptr<const Blob> blob;
  std::weak_ptr<const format::Contents> contents;
  std::weak_ptr<const format::Contents> index_or_contents;

  bool IsInMemory() const { return !contents.expired() && !index_or_contents.expired(); }
};

absl::Status ReadOnlyError() {
  return Error(ErrorReason::kReadOnly,
               "the store is read-only; start the server with --writable to upload and delete");
}

}  // namespace

struct Store::Parts {
  Parts(std::filesystem::path root, const StoreOptions& options,
        std::shared_ptr<Admission> admission)
      // A stream reserves six bands.
      : band_bytes(std::min<int64_t>(16 << 20, admission->limits().memory_bytes / 16)),
        cache(std::move(admission)),
        tree(std::move(root), options.follow_outside_links),
        mount(tree, cache, options) {
    if (options.writable) uploads.emplace(tree, mount, catalog, options.quota_bytes);
  }

  const int64_t band_bytes;
  Cache cache;
  DirectoryTree tree;
  DirectoryMount mount;
  Catalog catalog{mount, cache};
  std::optional<Uploads> uploads;
  bool is_local = false;
  LruCache<RecentName> recent_names{4096};
};

absl::StatusOr<std::unique_ptr<Store>> Store::Make(const StoreOptions& options,
                                                   std::shared_ptr<Admission> admission) {
  std::error_code error;
  std::filesystem::path root = std::filesystem::absolute(options.directory, error);
  if (error)
    return io::ErrnoError(error.value(), "open the data directory", options.directory.native());
  auto parts = std::make_unique<Parts>(std::move(root), options, std::move(admission));
  // Opening it takes no permission, but a directory that cannot be entered would serve nothing.
  TS_ASSIGN_OR_RETURN(const Directory directory, parts->tree.Root());
  if (faccessat(directory.descriptor(), ".", X_OK, AT_EACCESS) != 0) {
    return io::ErrnoError(errno, "open the data directory", options.directory.native());
  }
  parts->is_local = directory.file().Volume() == io::VolumeKind::kLocal;
  if (parts->uploads) {
    // A server on a full disk can still read, so it starts.
    const absl::Status prepared = parts->uploads->Prepare();
    if (!prepared.ok() && !absl::IsResourceExhausted(prepared)) {
      return WithContext(prepared, "--writable needs a data directory that it can write to");
    }
  }
  return std::unique_ptr<Store>(new Store(std::move(parts)));
}

Store::Store(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Store::~Store() = default;

absl::StatusOr<SourcePointer> Store::Open(const Stored& tensor) {
  TS_ASSIGN_OR_RETURN(const FoundTensor found, parts_->catalog.Find(tensor.name));
  const auto& [blob, contents] = found.file;
  TS_RETURN_IF_ERROR(CheckVersion(tensor.name, found.file, tensor.version));
  if (const auto recent = parts_->recent_names.Find(tensor.name);
      parts_->is_local && (!recent || !recent->IsInMemory() || recent->blob.lock() != blob)) {
    parts_->recent_names.Put(tensor.name,
                             std::make_shared<RecentName>(
                                 RecentName{blob, contents, found.index ? found.index : contents}));
  }
  return MakeBlobSource(blob, found.stored, found.file.version(), parts_->band_bytes);
}

Work Store::WorkOfOpening(const std::string& name) {
  const auto recent = parts_->recent_names.Find(name);
  const BlobPointer blob = recent && recent->IsInMemory() ? recent->blob.lock() : nullptr;
  return blob != nullptr && blob->IsWarm() && blob->IsCurrent() ? Work::kBrief : Work::kRead;
}

void Store::CloseFilesUnusedSince(absl::Time time) {
  parts_->mount.CloseFilesUnusedSince(time);
  while (parts_->recent_names.DropOldest(time)) {
  }
}

absl::StatusOr<TensorInfo> Store::Info(std::string_view name) {
  TS_ASSIGN_OR_RETURN(const FoundTensor tensor, parts_->catalog.Find(name));
  return tensor.Describe(name);
}

absl::StatusOr<Listing> Store::List(const ListQuery& query, Skipped skipped) {
  return ListPage(parts_->catalog, query, skipped);
}

absl::StatusOr<std::unique_ptr<Upload>> Store::BeginUpload(std::string_view name,
                                                           const TensorSpec& spec,
                                                           const UploadOptions& options) {
  if (!parts_->uploads) return ReadOnlyError();
  return parts_->uploads->Begin(name, spec, options);
}

absl::Status Store::Delete(std::string_view name, std::string_view if_version) {
  return parts_->uploads ? parts_->uploads->Delete(name, if_version) : ReadOnlyError();
}

}  // namespace tensorslice::server
