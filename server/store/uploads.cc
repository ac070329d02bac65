#include "uploads.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/random_id.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "upload_format.h"

namespace tensorslice::server {
namespace {

std::string PathOf(std::string_view name) {
  return std::string(name).append(SuffixOf(FileKind::kUpload));
}

std::string FileNameOf(std::string_view name) { return PathOf(name.substr(name.rfind('/') + 1)); }

size_t DirectoryCount(std::string_view name) { return std::ranges::count(name, '/') + 1; }

// Only the file's own header can prove it, so a damaged file never counts. Nor does a link.
bool IsUpload(const Claim& claim, std::string_view name) {
  return claim.path == PathOf(name) && !S_ISLNK(claim.entry.st_mode) && claim.tensor.ok() &&
         !claim.tensor->file->contents()->upload_id.empty();
}

absl::Status NotAnUpload(const Claim& claim, std::string_view name) {
  const absl::Status& error = claim.tensor.status();
  const ErrorReason reason = DetailsOf(error).reason;
  if (reason == ErrorReason::kOutOfResources || reason == ErrorReason::kIoError) return error;
  if (!error.ok() && claim.path == PathOf(name)) {
    return Error(ErrorReason::kNotAnUpload,
                 "only a sound upload can be replaced or deleted, so remove this file by hand: %s",
                 error.message());
  }
  return Error(ErrorReason::kNotAnUpload,
               "%s comes from %s, which no upload made, so it cannot be replaced or deleted",
               Quote(name), Quote(claim.path));
}

// Fails if a file for `name` could not be put in its place. `directories` lead there, as far as
// they exist.
absl::Status CheckPlace(std::string_view name, const std::vector<Directory>& directories) {
  const Directory& deepest = directories.back();
  if (faccessat(deepest.descriptor(), ".", W_OK, AT_EACCESS) != 0) {
    return io::ErrnoError(errno, "write to", deepest.file().name());
  }
  if (directories.size() < DirectoryCount(name)) return absl::OkStatus();
  TS_ASSIGN_OR_RETURN(const auto entry, deepest.Examine(FileNameOf(name)));
  if (entry && S_ISDIR(entry->st_mode)) {
    return Error(ErrorReason::kNameConflict, "%s is a directory, where the name needs a file",
                 Quote(PathOf(name)));
  }
  return absl::OkStatus();
}

// Innermost first: an entry should be durable before the entry that leads to it.
absl::Status SyncAll(const std::vector<Directory>& directories) {
  for (size_t i = directories.size(); i-- > 0;) TS_RETURN_IF_ERROR(directories[i].Sync());
  return absl::OkStatus();
}

}  // namespace

class Uploads::Transfer final : public Upload {
 public:
  // `staged` is null for the repeat of an upload that got through: its bytes are only counted.
  Transfer(Uploads& uploads, TensorInfo info, UploadOptions options,
           std::unique_ptr<StagedFile> staged, int64_t data_offset)
      : uploads_(uploads),
        info_(std::move(info)),
        options_(std::move(options)),
        staged_(std::move(staged)),
        data_offset_(data_offset) {}

  absl::Status Append(std::span<const std::span<const std::byte>> pieces) override {
    int64_t bytes = 0;
    for (const auto piece : pieces) bytes += std::ssize(piece);
    if (bytes > info_.spec.byte_count() - received_) {
      return Error(ErrorReason::kSizeMismatch, "%s takes %d bytes, but more were given",
                   info_.spec.ToString(), info_.spec.byte_count());
    }
    if (staged_) TS_RETURN_IF_ERROR(staged_->file().WriteAt(data_offset_ + received_, pieces));
    received_ += bytes;
    return absl::OkStatus();
  }

  absl::StatusOr<TensorInfo> Commit() override {
    TS_RETURN_IF_ERROR(info_.spec.CheckByteCount(received_));
    // There is one attempt: after a failed fsync, a second can succeed without the bytes.
    if (!outcome_) {
      outcome_ = staged_ ? staged_->file().Sync() : absl::OkStatus();
      if (outcome_->ok()) outcome_ = uploads_.Publish(info_, options_, staged_.get());
      staged_.reset();
    }
    TS_RETURN_IF_ERROR(*outcome_);
    return info_;
  }

 private:
  Uploads& uploads_;
  TensorInfo info_;
  UploadOptions options_;
  std::unique_ptr<StagedFile> staged_;
  int64_t data_offset_;
  int64_t received_ = 0;
  std::optional<absl::Status> outcome_;
};

absl::Status Uploads::Prepare() {
  TS_ASSIGN_OR_RETURN(const Directory root, tree_.Root());
  TS_ASSIGN_OR_RETURN(const Staging::Lock lock, staging_.Acquire(root));
  return Staging::RemoveLeftovers(lock);
}

absl::StatusOr<std::unique_ptr<Upload>> Uploads::Begin(std::string_view name,
                                                       const TensorSpec& spec,
                                                       UploadOptions options) {
  TS_RETURN_IF_ERROR(CheckUploadName(name));
  if (options.id.empty()) options.id = RandomId();
  TS_RETURN_IF_ERROR(CheckUploadId(options.id));
  TensorInfo info{std::string(name), spec, options.id};
  TS_ASSIGN_OR_RETURN(const std::vector<Directory> directories, Descend(name, false));
  TS_RETURN_IF_ERROR(CheckPlace(name, directories));
  TS_ASSIGN_OR_RETURN(const Action action, Decide(info, options));

  TS_ASSIGN_OR_RETURN(const std::string header, EncodeUploadHeader(spec, options.id));
  std::unique_ptr<StagedFile> staged;
  if (action != Action::kAlreadyDone) {
    const int64_t bytes = CheckedAdd(std::ssize(header), spec.byte_count()).value_or(INT64_MAX);
    TS_ASSIGN_OR_RETURN(staged, staging_.Stage(directories.back(), PathOf(name), bytes));
    TS_RETURN_IF_ERROR(staged->file().WriteAt(0, std::as_bytes(std::span(header))));
  }
  return std::make_unique<Transfer>(*this, std::move(info), std::move(options), std::move(staged),
                                    std::ssize(header));
}

absl::StatusOr<Uploads::Action> Uploads::Decide(const TensorInfo& info,
                                                const UploadOptions& options) const {
  const std::string& name = info.name;
  const Findings findings = SearchAfresh(name);
  if (absl::IsResourceExhausted(findings.obstacle)) return findings.obstacle;
  if (findings.claims.empty()) {
    if (options.if_version.empty()) return Action::kCreate;
    return Error(ErrorReason::kVersionMismatch, "%s does not exist, so it has no version %s",
                 Quote(name), Quote(options.if_version));
  }
  const Claim& first = findings.claims.front();
  if (findings.claims.size() == 1 && IsUpload(first, name) &&
      first.tensor->file->version() == info.version) {
    if (first.tensor->Describe(name) == info) return Action::kAlreadyDone;
    return Error(ErrorReason::kAlreadyExists, "the upload id %s was already used for %s as %s",
                 Quote(info.version), Quote(name), first.tensor->stored.layout.spec.ToString());
  }
  if (!options.replace && options.if_version.empty()) {
    return Error(ErrorReason::kAlreadyExists, "%s already exists, in %s%s", Quote(name),
                 Quote(first.path), IsUpload(first, name) ? "; ask to replace it" : "");
  }
  for (const Claim& claim : findings.claims) {
    if (!IsUpload(claim, name)) return NotAnUpload(claim, name);
  }
  TS_RETURN_IF_ERROR(CheckVersion(name, *first.tensor->file, options.if_version));
  return Action::kReplace;
}

absl::StatusOr<std::vector<Directory>> Uploads::Descend(std::string_view name, bool create) const {
  std::vector<Directory> directories;
  TS_ASSIGN_OR_RETURN(Directory root, tree_.Root());
  directories.push_back(std::move(root));
  for (size_t slash = name.find('/'); slash != std::string_view::npos; slash = name.find('/')) {
    const Directory& parent = directories.back();
    const std::string child(name.substr(0, slash));
    const std::string path = parent.path() + child;
    name.remove_prefix(slash + 1);
    if (!IsPlainPath(child)) break;  // The name of a key in a file may have any parts.
    parent.Revalidate(child);
    TS_ASSIGN_OR_RETURN(const auto entry, parent.Examine(child));
    if (!entry && !create) break;
    if (!entry && mkdirat(parent.descriptor(), child.c_str(), 0777) != 0 && errno != EEXIST) {
      return io::ErrnoError(errno, "create the directory", path);
    }
    TS_ASSIGN_OR_RETURN(auto directory, tree_.Enter(parent, child, Tree::Purpose::kWrite));
    if (!directory) {
      return Error(ErrorReason::kNameConflict, "%s is a file, where the name needs a directory",
                   Quote(path));
    }
    directories.push_back(*std::move(directory));
  }
  return directories;
}

Findings Uploads::SearchAfresh(std::string_view name) const {
  // If the way is blocked, the name is no upload's, and the search finds what else it may be.
  if (const auto directories = Descend(name, false);
      directories.ok() && directories->size() == DirectoryCount(name)) {
    directories->back().Revalidate(FileNameOf(name));
  }
  files_.Forget(PathOf(name), FileKind::kUpload);
  return catalog_.Search(name, Catalog::Spellings::kLowerAndUpper);
}

absl::StatusOr<Staging::Lock> Uploads::LockFor(std::string_view name) {
  if (const auto directories = Descend(name, false); directories.ok()) {
    return staging_.Acquire(directories->back());
  }
  TS_ASSIGN_OR_RETURN(const Directory root, tree_.Root());
  return staging_.Acquire(root);
}

absl::Status Uploads::Publish(const TensorInfo& info, const UploadOptions& options,
                              StagedFile* staged) {
  std::optional<Staging::Lock> lock;
  Action action = Action::kAlreadyDone;
  if (staged != nullptr) {
    TS_ASSIGN_OR_RETURN(lock, LockFor(info.name));
    TS_ASSIGN_OR_RETURN(action, Decide(info, options));
  }
  const bool renames = action != Action::kAlreadyDone;
  TS_ASSIGN_OR_RETURN(const std::vector<Directory> directories, Descend(info.name, renames));
  if (renames) {
    TS_RETURN_IF_ERROR(
        staged->Publish(directories.back(), FileNameOf(info.name), action == Action::kReplace));
  }
  lock.reset();
  files_.Forget(PathOf(info.name), FileKind::kUpload);
  // Also for a repeat: the first attempt may have died between its rename and this.
  return SyncAll(directories);
}

absl::Status Uploads::Delete(std::string_view name, std::string_view if_version) {
  TS_RETURN_IF_ERROR(CheckName(name));
  TS_ASSIGN_OR_RETURN(std::optional<Staging::Lock> lock, LockFor(name));
  // Even if other files claim the name too: deleting the upload is one way to end a conflict.
  const Findings findings = SearchAfresh(name);
  const auto upload = std::ranges::find_if(
      findings.claims, [&](const Claim& claim) { return IsUpload(claim, name); });
  if (upload == findings.claims.end()) {
    lock.reset();
    if (!findings.claims.empty()) return NotAnUpload(findings.claims.front(), name);
    TS_ASSIGN_OR_RETURN(const FoundTensor other, catalog_.Find(name));
    const Claim claim{other.file->file().name(), other.file->status(), other};
    if (!IsUpload(claim, name)) return NotAnUpload(claim, name);
    return Error(ErrorReason::kNotFound, "no tensor is named %s", Quote(name));  // It came later.
  }
  TS_RETURN_IF_ERROR(CheckVersion(name, *upload->tensor->file, if_version));

  TS_ASSIGN_OR_RETURN(const std::vector<Directory> directories, Descend(name, false));
  if (directories.size() < DirectoryCount(name)) {
    return io::ErrnoError(ENOENT, "delete", upload->path);
  }
  if (unlinkat(directories.back().descriptor(), FileNameOf(name).c_str(), 0) != 0) {
    return io::ErrnoError(errno, "delete", upload->path);
  }
  lock.reset();
  files_.Forget(upload->path, FileKind::kUpload);
  return directories.back().Sync();
}

}  // namespace tensorslice::server
