#include "server/store.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "catalog.h"
#include "file_source.h"
#include "listing.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "uploads.h"

namespace tensorslice::server {
namespace {

constexpr int64_t kMaxRecentNames = 4096;

absl::Status ReadOnly() {
  return Error(ErrorReason::kReadOnly,
               "the store is read-only; start the server with --writable to upload and delete");
}

}  // namespace

struct Store::Parts {
  Parts(std::filesystem::path root, const StoreOptions& options)
      : tree(std::move(root), options.follow_outside_links),
        files(tree, options.immutable),
        catalog(tree, files),
        sources(options) {
    if (options.writable) uploads.emplace(tree, files, catalog, options.quota_bytes);
  }

  Tree tree;
  OpenFiles files;
  Catalog catalog;
  SourceFactory sources;
  std::optional<Uploads> uploads;
  bool is_local = false;
  ExpiringCache<std::weak_ptr<const OpenFile>> recent_names{kMaxRecentNames};
};

absl::StatusOr<std::unique_ptr<Store>> Store::Make(const StoreOptions& options) {
  std::error_code error;
  std::filesystem::path root = std::filesystem::absolute(options.directory, error);
  if (error) {
    return io::ErrnoError(error.value(), "open the data directory", options.directory.native());
  }
  auto parts = std::make_unique<Parts>(std::move(root), options);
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

absl::StatusOr<std::shared_ptr<const Source>> Store::Open(std::string_view name,
                                                          std::string_view version) {
  TS_ASSIGN_OR_RETURN(const FoundTensor tensor, parts_->catalog.Find(name));
  TS_RETURN_IF_ERROR(CheckVersion(name, *tensor.file, version));
  if (parts_->is_local) {
    const std::string key(name);
    if (const auto known = parts_->recent_names.Find(key); !known || known->lock() != tensor.file) {
      parts_->recent_names.Put(key, std::make_shared<std::weak_ptr<const OpenFile>>(tensor.file),
                               1);
    }
  }
  return parts_->sources.Make(tensor);
}

// Losing its name changes a file's ctime too.
bool Store::IsWarm(const std::string& name) {
  const auto known = parts_->recent_names.Find(name);
  const std::shared_ptr<const OpenFile> file = known ? known->lock() : nullptr;
  if (file == nullptr || !file->IsWarm()) return false;
  const absl::StatusOr<io::FileStatus> now = file->file().Stat();
  return now.ok() && SameState(*now, file->status());
}

absl::StatusOr<TensorInfo> Store::Info(std::string_view name) {
  TS_ASSIGN_OR_RETURN(const FoundTensor tensor, parts_->catalog.Find(name));
  return tensor.Describe(name);
}

absl::StatusOr<Listing> Store::List(const ListQuery& query, Skipped skipped) {
  return ListPage(parts_->tree, parts_->files, parts_->catalog, query, skipped);
}

absl::StatusOr<std::unique_ptr<Upload>> Store::BeginUpload(std::string_view name,
                                                           const TensorSpec& spec,
                                                           const UploadOptions& options) {
  if (!parts_->uploads) return ReadOnly();
  return parts_->uploads->Begin(name, spec, options);
}

absl::Status Store::Delete(std::string_view name, std::string_view if_version) {
  if (!parts_->uploads) return ReadOnly();
  return parts_->uploads->Delete(name, if_version);
}

}  // namespace tensorslice::server
