#include "server/store.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/time/clock.h"
#include "listing.h"
#include "recent_names.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "uploads.h"

namespace tensorslice::server {
namespace {

absl::Status ReadOnlyError() {
  return Error(ErrorReason::kReadOnly,
               "the store is read-only; start the server with --writable to upload and delete");
}

class DirectoryStore final : public Store {
 public:
  DirectoryStore(std::filesystem::path root, const StoreOptions& options,
                 std::shared_ptr<Admission> admission)
      // A stream reserves six bands.
      : band_bytes_(std::min<int64_t>(16 << 20, admission->limits().memory_bytes / 16)),
        cache_(std::move(admission)),
        recent_names_(root),
        tree_(std::move(root), options.follow_outside_links),
        mount_(tree_, cache_, options) {
    if (options.writable) uploads_.emplace(tree_, mount_, catalog_, options.quota_bytes);
  }

  absl::Status Prepare(const std::string& path) {
    // Opening it takes no permission, but a directory that cannot be entered would serve nothing.
    TS_ASSIGN_OR_RETURN(const Directory directory, tree_.Root());
    if (faccessat(directory.descriptor(), ".", X_OK, AT_EACCESS) != 0)
      return io::ErrnoError(errno, "open the data directory", path);
    is_local_ = directory.file().Volume() == io::VolumeKind::kLocal;
    // A server on a full disk can still read, so it starts.
    const absl::Status prepared = uploads_ ? uploads_->Prepare() : absl::OkStatus();
    if (absl::IsResourceExhausted(prepared)) return absl::OkStatus();
    return WithContext(prepared, "--writable needs a data directory that it can write to");
  }

  absl::StatusOr<SourcePointer> Open(const Stored& tensor) override {
    const absl::Time start = absl::Now();
    TS_ASSIGN_OR_RETURN(const FoundTensor found, catalog_.Find(tensor.name));
    TS_RETURN_IF_ERROR(CheckVersion(tensor.name, found.file, tensor.version));
    if (is_local_) recent_names_.Remember(tensor.name, found, start);
    return MakeBlobSource(found.file.blob, found.stored, found.file.version(), band_bytes_);
  }

  SourcePointer OpenIfBrief(const Stored& tensor) override {
    std::optional<RecentNames::Found> found = recent_names_.Find(tensor.name);
    if (!found || (!tensor.version.empty() && tensor.version != found->version)) return nullptr;
    return MakeBlobSource(std::move(found->blob), found->stored, std::move(found->version),
                          band_bytes_)
        .value_or(nullptr);
  }

  void CloseFilesUnusedSince(absl::Time time) override {
    mount_.CloseFilesUnusedSince(time);
    recent_names_.ForgetUnusedSince(time);
  }

  absl::StatusOr<TensorInfo> Info(std::string_view name) override {
    TS_ASSIGN_OR_RETURN(const FoundTensor tensor, catalog_.Find(name));
    return tensor.Describe(name);
  }

  absl::StatusOr<Listing> List(const ListQuery& query, Skipped skipped) override {
    return ListPage(catalog_, query, skipped);
  }

  absl::StatusOr<std::unique_ptr<Upload>> BeginUpload(std::string_view name, const TensorSpec& spec,
                                                      const UploadOptions& options) override {
    return uploads_ ? uploads_->Begin(name, spec, options) : ReadOnlyError();
  }

  absl::Status Delete(std::string_view name, std::string_view if_version) override {
    return uploads_ ? uploads_->Delete(name, if_version) : ReadOnlyError();
  }

 private:
  const int64_t band_bytes_;
  Cache cache_;
  RecentNames recent_names_;
  DirectoryTree tree_;
  DirectoryMount mount_;
  Catalog catalog_{mount_, cache_};
  std::optional<Uploads> uploads_;
  bool is_local_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Make(const StoreOptions& options,
                                                   std::shared_ptr<Admission> admission) {
  std::error_code error;
  std::filesystem::path root = std::filesystem::absolute(options.directory, error);
  if (error)
    return io::ErrnoError(error.value(), "open the data directory", options.directory.native());
  auto store = std::make_unique<DirectoryStore>(std::move(root), options, std::move(admission));
  TS_RETURN_IF_ERROR(store->Prepare(options.directory));
  return store;
}

}  // namespace tensorslice::server
