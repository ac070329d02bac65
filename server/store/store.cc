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
                 const std::shared_ptr<Admission>& admission)
      : resources_(admission, options.cache_bytes.value_or(admission->limits().memory_bytes / 4),
                   options.threads),
        formats_(options.declared_formats),
        recent_names_(root),
        tree_(std::move(root), options.follow_outside_links),
        mount_(tree_, formats_, resources_.headers, options) {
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
    return MakeSource(found.ToHolding(), resources_);
  }

  SourcePointer OpenIfBrief(const Stored& tensor) override {
    std::optional<Holding> found = recent_names_.Find(tensor.name);
    if (!found || (!tensor.version.empty() && tensor.version != found->version)) return nullptr;
    return MakeSource(*std::move(found), resources_).value_or(nullptr);
  }

  void CloseFilesUnusedSince(absl::Time time) override {
    mount_.CloseFilesUnusedSince(time);
    recent_names_.ForgetUnusedSince(time);
  }

  absl::StatusOr<TensorInfo> Info(std::string_view name, Attributes attributes) override {
    TS_ASSIGN_OR_RETURN(const FoundTensor tensor, catalog_.Find(name));
    TensorInfo info = tensor.Describe(name, attributes);
    if (info.attributes || attributes == Attributes::kSmall) return info;
    return Error(ErrorReason::kLimitExceeded, "the attributes of %s pass the limit of %s",
                 Quote(name), FormatBytes(kMaxAttributeBytes));
  }

  const ChunkCounts& chunk_counts() const override { return resources_.counts; }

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
  SourceResources resources_;
  const format::FormatTable formats_;
  RecentNames recent_names_;
  DirectoryTree tree_;
  DirectoryMount mount_;
  Catalog catalog_{mount_, formats_, resources_};
  std::optional<Uploads> uploads_;
  bool is_local_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Make(const StoreOptions& options,
                                                   const std::shared_ptr<Admission>& admission) {
  std::error_code error;
  std::filesystem::path root = std::filesystem::absolute(options.directory, error);
  if (error)
    return io::ErrnoError(error.value(), "open the data directory", options.directory.native());
  auto store = std::make_unique<DirectoryStore>(std::move(root), options, admission);
  TS_RETURN_IF_ERROR(store->Prepare(options.directory));
  return store;
}

}  // namespace tensorslice::server
