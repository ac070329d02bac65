#include "uploads/uploads.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "format/upload.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/random_id.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

std::string PathOf(std::string_view name) {
  return std::string(name).append(format::kUploadSuffix);
}

std::string FileNameOf(std::string_view name) { return PathOf(name.substr(name.rfind('/') + 1)); }

std::string NameOfPart(std::string_view name, std::string_view part) {
  return std::string(name).append("/").append(format::Contents::kPartPrefix).append(part);
}

size_t DirectoryCount(std::string_view name) { return std::ranges::count(name, '/') + 1; }

absl::Status NotAnUpload(const Claim& claim, std::string_view name) {
  const absl::Status& error = claim.tensor.status();
  const ErrorReason reason = DetailsOf(error).reason;
  if ((absl::IsResourceExhausted(error) && reason != ErrorReason::kLimitExceeded) ||
      reason == ErrorReason::kIoError)
    return error;
  if (!error.ok() && claim.path == PathOf(name)) {
    return Error(ErrorReason::kNotAnUpload,
                 "only a sound upload can be replaced or deleted, so remove this file by hand: %s",
                 error.message());
  }
  if (error.ok() && claim.tensor->is_upload && !claim.tensor->key.empty() &&
      claim.path != PathOf(name)) {
    return Error(ErrorReason::kNotAnUpload,
                 "%s is a member of the upload %s, which is replaced or deleted as a whole",
                 Quote(name), Quote(claim.path));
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

// The innermost comes first, since an entry should be durable before the entry that leads to it.
absl::Status SyncAll(const std::vector<Directory>& directories) {
  for (size_t i = directories.size(); i-- > 0;) TS_RETURN_IF_ERROR(directories[i].Sync());
  return absl::OkStatus();
}

}  // namespace

class Uploads::PendingUpload final : public Upload {
 public:
  // `staged` is null for the repeat of an upload that got through: its bytes are only counted.
  PendingUpload(Uploads& uploads, Promise promise, std::unique_ptr<StagedFile> staged)
      : uploads_(uploads), promise_(std::move(promise)), staged_(std::move(staged)) {}

  absl::Status Append(std::span<const std::span<const std::byte>> pieces) override {
    int64_t bytes = 0;
    for (const auto piece : pieces) bytes += std::ssize(piece);
    const TensorSpec& spec = promise_.whole.spec;
    if (bytes > spec.byte_count() - received_) {
      return Error(ErrorReason::kSizeMismatch, "%s takes %d bytes, but more were given",
                   spec.ToString(), spec.byte_count());
    }
    if (staged_)
      TS_RETURN_IF_ERROR(staged_->file().WriteAt(std::ssize(promise_.header) + received_, pieces));
    received_ += bytes;
    return absl::OkStatus();
  }

  absl::StatusOr<TensorInfo> Commit() override {
    TS_RETURN_IF_ERROR(promise_.whole.spec.CheckByteCount(received_));
    // There is one attempt: after a failed fsync, a second can succeed without the bytes.
    if (!outcome_) {
      outcome_ = staged_ ? staged_->file().Sync() : absl::OkStatus();
      if (outcome_->ok()) outcome_ = uploads_.Publish(promise_, staged_.get());
      staged_.reset();
    }
    TS_RETURN_IF_ERROR(*outcome_);
    return promise_.whole;
  }

 private:
  Uploads& uploads_;
  const Promise promise_;
  std::unique_ptr<StagedFile> staged_;
  int64_t received_ = 0;
  std::optional<absl::Status> outcome_;
};

absl::Status Uploads::Prepare() {
  TS_ASSIGN_OR_RETURN(const Directory root, tree_.Root());
  TS_ASSIGN_OR_RETURN(const Staging::Lock lock, staging_.Acquire(root));
  return Staging::RemoveLeftovers(lock);
}

absl::StatusOr<Uploads::Promise> Uploads::MakePromise(std::string_view whole_name,
                                                      const UploadSpec& spec,
                                                      UploadOptions options) {
  if (options.id.empty()) options.id = RandomId();
  TS_RETURN_IF_ERROR(format::CheckUploadId(options.id));
  const format::Labels labels{options.dimension_names, options.attributes};
  const std::string name(whole_name);
  if (const auto* single = std::get_if<TensorSpec>(&spec)) {
    TS_ASSIGN_OR_RETURN(std::string header,
                        format::EncodeUploadHeader(*single, options.id, labels));
    const FoundTensor stored{{.tensor = {{*single}, 0, std::make_shared<format::Labels>(labels)},
                              .version = options.id}};
    const TensorInfo info = stored.Describe(name);
    return Promise{std::move(header), info, {info}, std::move(options)};
  }
  const auto& members = std::get<std::vector<format::KeyedSpec>>(spec);
  TS_ASSIGN_OR_RETURN(std::string header, format::EncodeUploadHeader(members, options.id, labels));
  if (std::ssize(header) > format::kMaxSafetensorsHeaderBytes)
    return Error(ErrorReason::kLimitExceeded, "the keys take more than a header's %d bytes",
                 format::kMaxSafetensorsHeaderBytes);
  std::vector<TensorInfo> tensors;
  int64_t bytes = 0;
  for (const auto& [key, member] : members) {
    tensors.push_back({format::JoinKey(name, key), member, options.id});
    TS_RETURN_IF_ERROR(CheckName(tensors.back().name));
    bytes += member.byte_count();
  }
  TS_ASSIGN_OR_RETURN(const TensorSpec all, TensorSpec::Make(DataType::kUint8, {bytes}));
  return Promise{
      std::move(header), {name, all, options.id}, std::move(tensors), std::move(options)};
}

absl::StatusOr<std::unique_ptr<Upload>> Uploads::Begin(std::string_view whole_name,
                                                       const UploadSpec& spec,
                                                       UploadOptions options) {
  const std::string_view name = WithoutPrefix(whole_name);
  TS_RETURN_IF_ERROR(CheckName(whole_name));
  TS_RETURN_IF_ERROR(CheckUploadName(name));
  TS_ASSIGN_OR_RETURN(Promise promise, MakePromise(whole_name, spec, std::move(options)));
  TS_ASSIGN_OR_RETURN(const std::vector<Directory> directories, OpenDirectories(name, false));
  TS_RETURN_IF_ERROR(CheckPlace(name, directories));
  TS_ASSIGN_OR_RETURN(const Action action, ChooseAction(promise));

  std::unique_ptr<StagedFile> staged;
  if (action != Action::kAlreadyDone) {
    const int64_t bytes =
        CheckedAdd(std::ssize(promise.header), promise.whole.spec.byte_count()).value_or(INT64_MAX);
    TS_ASSIGN_OR_RETURN(staged, staging_.Stage(directories.back(), PathOf(name), bytes));
    TS_RETURN_IF_ERROR(staged->file().WriteAt(0, std::as_bytes(std::span(promise.header))));
  }
  return std::make_unique<PendingUpload>(*this, std::move(promise), std::move(staged));
}

absl::Status Uploads::CheckRepeat(const Promise& promise) const {
  for (const TensorInfo& promised : promise.tensors) {
    const absl::StatusOr<FoundTensor> found = catalog_.Find(promised.name);
    if (!found.ok() && !IsLasting(found.status())) return found.status();
    const bool is_member = promised.name != promise.whole.name;
    if (found.ok() && (is_member ? found->array.tensor.layout.spec == promised.spec
                                 : found->Describe(promised.name) == promised))
      continue;
    return Error(
        ErrorReason::kAlreadyExists, "the upload id %s was already used for %s as %s",
        Quote(promised.version), Quote(promised.name),
        found.ok() ? found->array.tensor.layout.spec.ToString() : "part of other contents");
  }
  return absl::OkStatus();
}

absl::Status Uploads::CheckMembers(const Promise& promise) const {
  const std::string& whole_name = promise.whole.name;
  if (promise.tensors.front().name == whole_name) return absl::OkStatus();
  // A client tells a checkpoint by these parts, so no other file may have them.
  std::vector<std::string> names = {NameOfPart(whole_name, "header"),
                                    NameOfPart(whole_name, "index")};
  for (const TensorInfo& member : promise.tensors) names.push_back(member.name);
  for (const std::string& name : names) {
    TS_ASSIGN_OR_RETURN(const std::vector<Claim> claims, catalog_.ClaimsAgainstUpload(name));
    for (const Claim& claim : claims) {
      if (claim.path != PathOf(WithoutPrefix(whole_name)))
        return Error(ErrorReason::kAlreadyExists,
                     "%s already has names that the members of %s need", Quote(claim.path),
                     Quote(whole_name));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Uploads::Action> Uploads::ChooseAction(const Promise& promise) const {
  const UploadOptions& options = promise.options;
  const std::string_view name = WithoutPrefix(promise.whole.name);
  TS_ASSIGN_OR_RETURN(const std::vector<Claim> claims, ClaimsAfresh(name));
  TS_RETURN_IF_ERROR(CheckMembers(promise));
  if (claims.empty()) {
    if (options.if_version.empty()) return Action::kCreate;
    return Error(ErrorReason::kVersionMismatch, "%s does not exist, so it has no version %s",
                 Quote(name), Quote(options.if_version));
  }
  const Claim& first = claims.front();
  if (DetailsOf(first.tensor.status()).reason == ErrorReason::kOverloaded)
    return first.tensor.status();
  if (claims.size() == 1 && IsUpload(first, name) && first.tensor->array.version == options.id) {
    TS_RETURN_IF_ERROR(CheckRepeat(promise));
    return Action::kAlreadyDone;
  }
  if (!options.replace && options.if_version.empty()) {
    return Error(ErrorReason::kAlreadyExists, "%s already exists, in %s%s", Quote(name),
                 Quote(first.path), IsUpload(first, name) ? "; ask to replace it" : "");
  }
  for (const Claim& claim : claims) {
    if (!IsUpload(claim, name)) return NotAnUpload(claim, name);
  }
  TS_RETURN_IF_ERROR(first.tensor->CheckVersion(name, options.if_version));
  return Action::kReplace;
}

absl::StatusOr<std::vector<Directory>> Uploads::OpenDirectories(std::string_view name,
                                                                bool create) const {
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
    const auto make = [&] {
      if (mkdirat(parent.descriptor(), child.c_str(), 0777) == 0 || errno == EEXIST)
        return absl::OkStatus();
      return io::ErrnoError(errno, "create the directory", path);
    };
    if (!entry) TS_RETURN_IF_ERROR(mount_.Change(parent, make));
    TS_ASSIGN_OR_RETURN(auto directory, tree_.Enter(parent, child, DirectoryTree::Purpose::kWrite));
    if (!directory) {
      return Error(ErrorReason::kNameConflict, "%s is a file, where the name needs a directory",
                   Quote(path));
    }
    directories.push_back(*std::move(directory));
  }
  return directories;
}

absl::StatusOr<std::vector<Claim>> Uploads::ClaimsAfresh(std::string_view name) const {
  // If the way is blocked, the name is no upload's, and the look-up finds what else it may be.
  if (const auto directories = OpenDirectories(name, false);
      directories.ok() && directories->size() == DirectoryCount(name)) {
    directories->back().Revalidate(FileNameOf(name));
  }
  Forget(name);
  const std::string whole_name = catalog_.prefix() + std::string(name);
  TS_ASSIGN_OR_RETURN(std::vector<Claim> claims, catalog_.ClaimsAgainstUpload(whole_name));
  TS_ASSIGN_OR_RETURN(const std::vector<Claim> headers,
                      catalog_.ClaimsAgainstUpload(NameOfPart(whole_name, "header")));
  std::ranges::copy_if(headers, std::back_inserter(claims),
                       [&](const Claim& claim) { return claim.path == PathOf(name); });
  return claims;
}

bool Uploads::IsUpload(const Claim& claim, std::string_view name) const {
  if (claim.path != PathOf(name) || !claim.tensor.ok() || !claim.tensor->is_upload) return false;
  const auto root = tree_.Root();
  const auto entry = root.ok() ? root->Examine(claim.path) : root.status();
  return entry.ok() && (!*entry || !S_ISLNK((*entry)->st_mode));
}

void Uploads::Forget(std::string_view name) const {
  mount_.Close(PathOf(name));
  catalog_.ForgetUpload(PathOf(name));
}

absl::StatusOr<Staging::Lock> Uploads::LockFor(std::string_view name) {
  if (const auto directories = OpenDirectories(name, false); directories.ok()) {
    return staging_.Acquire(directories->back());
  }
  TS_ASSIGN_OR_RETURN(const Directory root, tree_.Root());
  return staging_.Acquire(root);
}

absl::Status Uploads::Publish(const Promise& promise, StagedFile* staged) {
  const std::string_view name = WithoutPrefix(promise.whole.name);
  std::optional<Staging::Lock> lock;
  Action action = Action::kAlreadyDone;
  if (staged != nullptr) {
    TS_ASSIGN_OR_RETURN(lock, LockFor(name));
    TS_ASSIGN_OR_RETURN(action, ChooseAction(promise));
  }
  const bool renames = action != Action::kAlreadyDone;
  TS_ASSIGN_OR_RETURN(const std::vector<Directory> directories, OpenDirectories(name, renames));
  if (renames) {
    TS_RETURN_IF_ERROR(mount_.Change(directories.back(), [&] {
      return staged->Publish(directories.back(), FileNameOf(name), action == Action::kReplace);
    }));
  }
  lock.reset();
  Forget(name);
  // Also for a repeat: the first attempt may have died between its rename and this.
  return SyncAll(directories);
}

absl::Status Uploads::Delete(std::string_view whole_name, std::string_view if_version) {
  const std::string_view name = WithoutPrefix(whole_name);
  TS_RETURN_IF_ERROR(CheckName(name));
  TS_ASSIGN_OR_RETURN(std::optional<Staging::Lock> lock, LockFor(name));
  // Even if other files claim the name too: deleting the upload is one way to end a conflict.
  TS_ASSIGN_OR_RETURN(const std::vector<Claim> claims, ClaimsAfresh(name));
  const auto upload =
      std::ranges::find_if(claims, [&](const Claim& claim) { return IsUpload(claim, name); });
  if (upload == claims.end()) {
    lock.reset();
    if (!claims.empty()) return NotAnUpload(claims.front(), name);
    TS_ASSIGN_OR_RETURN(const FoundTensor other, catalog_.Find(std::string(whole_name)));
    const Claim claim{other.array.file->description().path, other};
    if (!IsUpload(claim, name)) return NotAnUpload(claim, name);
    return Error(ErrorReason::kNotFound, "no tensor is named %s", Quote(name));  // It came later.
  }
  TS_RETURN_IF_ERROR(upload->tensor->CheckVersion(name, if_version));

  TS_ASSIGN_OR_RETURN(const std::vector<Directory> directories, OpenDirectories(name, false));
  if (directories.size() < DirectoryCount(name)) {
    return io::ErrnoError(ENOENT, "delete", upload->path);
  }
  TS_RETURN_IF_ERROR(mount_.Change(directories.back(), [&] {
    if (unlinkat(directories.back().descriptor(), FileNameOf(name).c_str(), 0) == 0)
      return absl::OkStatus();
    return io::ErrnoError(errno, "delete", upload->path);
  }));
  lock.reset();
  Forget(name);
  return directories.back().Sync();
}

}  // namespace tensorslice::server
