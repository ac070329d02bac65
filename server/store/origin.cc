#include "origin.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/time/clock.h"
#include "names.h"
#include "one_entry_mount.h"
#include "recent_names.h"
#include "remote_mount.h"
#include "uploads.h"

namespace tensorslice::server {
namespace {

// Whether a file or a Zarr store of that name would be served.
bool NamesOneEntry(const std::string& name, const format::FormatTable& formats) {
  const std::optional<Alias> folder = Alias::Of(name, /*is_folder=*/true);
  return formats.Split("", name) || Alias::Of(name, /*is_folder=*/false) ||
         (folder && folder->kind == Alias::Kind::kZarrFolder);
}

// A mount, or one entry of it, and its names.
class CatalogOf {
 public:
  CatalogOf(Mount& whole, const std::string& entry, std::string prefix,
            const Origin::Context& context)
      : one_entry_(whole, entry, context.formats),
        catalog_(entry.empty() ? whole : one_entry_, context.formats, context.resources,
                 std::move(prefix)) {}

  const Catalog& operator*() const { return catalog_; }

 private:
  OneEntryMount one_entry_;
  Catalog catalog_;
};

// Uploads know only names within their folder.
class RenamedUpload final : public Upload {
 public:
  RenamedUpload(std::unique_ptr<Upload> upload, std::string_view name)
      : upload_(std::move(upload)), name_(name) {}

  absl::Status Append(std::span<const std::span<const std::byte>> pieces) override {
    return upload_->Append(pieces);
  }
  absl::StatusOr<TensorInfo> Commit() override {
    TS_ASSIGN_OR_RETURN(TensorInfo info, upload_->Commit());
    info.name = name_;
    return info;
  }

 private:
  const std::unique_ptr<Upload> upload_;
  const std::string name_;
};

class LocalOrigin final : public Origin {
 public:
  // A file that the operator names may be a link to anywhere, as those of a model cache are.
  LocalOrigin(const std::filesystem::path& root, const std::string& entry, std::string prefix,
              bool is_writable, const Context& context)
      : options_(context.options),
        recent_names_(root),
        tree_(root, options_.follow_outside_links ||
                        (!entry.empty() && std::filesystem::is_symlink(root / entry))),
        mount_(tree_, context.formats, context.resources.caches.headers, options_),
        catalog_(mount_, entry, std::move(prefix), context),
        bare_catalog_(mount_, context.formats, context.resources) {
    if (is_writable) uploads_.emplace(tree_, mount_, bare_catalog_, options_.quota_bytes);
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

  const Catalog& catalog() const override { return *catalog_; }
  Work work() const override { return Work::kRead; }
  bool takes_uploads() const override { return uploads_.has_value(); }

  absl::StatusOr<FoundTensor> Find(const std::string& name) override {
    const absl::Time start = absl::Now();
    TS_ASSIGN_OR_RETURN(FoundTensor found, catalog().Find(name));
    if (is_local_) recent_names_.Remember(name, found, start);
    return found;
  }

  std::optional<StoredArray> FindIfBrief(const std::string& name) override {
    return recent_names_.Find(name);
  }

  void CloseFilesUnusedSince(absl::Time time) override {
    mount_.CloseFilesUnusedSince(time);
    recent_names_.ForgetUnusedSince(time);
  }

  absl::StatusOr<std::unique_ptr<Upload>> BeginUpload(std::string_view name, const TensorSpec& spec,
                                                      const UploadOptions& options) override {
    if (!uploads_) return ReadOnlyError();
    TS_RETURN_IF_ERROR(CheckName(name));
    TS_ASSIGN_OR_RETURN(auto upload,
                        uploads_->Begin(name.substr(catalog().prefix().size()), spec, options));
    return std::make_unique<RenamedUpload>(std::move(upload), name);
  }

  absl::Status Delete(std::string_view name, std::string_view if_version) override {
    if (!uploads_) return ReadOnlyError();
    return uploads_->Delete(name.substr(catalog().prefix().size()), if_version);
  }

 private:
  absl::Status ReadOnlyError() const {
    return MakeError(
        ErrorReason::kReadOnly,
        options_.writable
            ? "that mount is read-only; --writable is for the first folder alone"
            : "the store is read-only; start the server with --writable to upload and delete");
  }

  const StoreOptions& options_;
  RecentNames recent_names_;
  DirectoryTree tree_;
  DirectoryMount mount_;
  const CatalogOf catalog_;
  const Catalog bare_catalog_;
  std::optional<Uploads> uploads_;
  bool is_local_ = false;
};

class RemoteOrigin final : public Origin {
 public:
  RemoteOrigin(std::unique_ptr<remote::ObjectStore> store, const std::string& entry,
               std::string prefix, const Context& context)
      : mount_(std::move(store), context.formats, context.resources, context.options),
        catalog_(mount_, entry, std::move(prefix), context) {}

  const Catalog& catalog() const override { return *catalog_; }
  Work work() const override { return Work::kFetch; }

  absl::StatusOr<FoundTensor> Find(const std::string& name) override {
    mount_.index().NoteRead();
    return catalog().Find(name);
  }

  absl::StatusOr<std::unique_ptr<Upload>> BeginUpload(std::string_view name,
                                                      const TensorSpec& /*spec*/,
                                                      const UploadOptions& /*options*/) override {
    return Delete(name, "");
  }

  absl::Status Delete(std::string_view name, std::string_view /*if_version*/) override {
    return Error(ErrorReason::kReadOnly,
                 "%s would lie in a bucket or at a URL, which are read-only; uploads go to a "
                 "folder beside them",
                 Quote(name));
  }

 private:
  RemoteMount mount_;
  const CatalogOf catalog_;
};

absl::StatusOr<std::unique_ptr<Origin>> MakeRemote(const std::string& where, std::string prefix,
                                                   const Origin::Context& context) {
  TS_ASSIGN_OR_RETURN(remote::Location location, remote::Location::Parse(where));
  std::string& path = location.path;
  const bool is_marked_as_folder = path.ends_with('/');
  if (is_marked_as_folder) path.pop_back();
  std::string entry = path.substr(path.rfind('/') + 1);
  if (NamesOneEntry(entry, context.formats) &&
      (!is_marked_as_folder || Alias::Of(entry, /*is_folder=*/true))) {
    path.resize(path.size() - entry.size());
  } else {
    entry.clear();
    if (!path.empty()) path += '/';
  }
  remote::RemoteOptions options = context.options.remote;
  options.immutable = context.options.immutable;
  TS_ASSIGN_OR_RETURN(
      auto store, remote::ObjectStore::Make(std::move(location), options, context.resources.caches,
                                            context.resources.remote_counts));
  return std::make_unique<RemoteOrigin>(std::move(store), entry, std::move(prefix), context);
}

bool IsZarrStore(const std::filesystem::path& folder) {
  return std::ranges::any_of(kZarrMetadataNames, [&](const char* name) {
    return access((folder / name).c_str(), F_OK) == 0;
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Origin>> Origin::Make(const std::string& where, std::string prefix,
                                                     bool may_take_uploads,
                                                     const Context& context) {
  if (remote::Location::IsUrl(where)) return MakeRemote(where, std::move(prefix), context);
  std::error_code error;
  std::filesystem::path root = std::filesystem::absolute(where, error);
  if (error) return io::ErrnoError(error.value(), "open the data directory", where);
  const std::filesystem::path last = root.has_filename() ? root : root.parent_path();
  std::string entry;
  if (NamesOneEntry(last.filename(), context.formats) &&
      (std::filesystem::is_regular_file(last, error) ||
       (last.extension() == ".zarr" && !may_take_uploads && IsZarrStore(last)))) {
    entry = last.filename();
    root = last.parent_path();
  } else if (std::filesystem::is_regular_file(last, error)) {
    return format::WhyNotRead(where);
  }
  auto origin = std::make_unique<LocalOrigin>(root, entry, std::move(prefix),
                                              may_take_uploads && entry.empty(), context);
  TS_RETURN_IF_ERROR(origin->Prepare(where));
  return origin;
}

}  // namespace tensorslice::server
