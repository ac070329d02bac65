#include "mounts/mount.h"

#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

class FolderWithOneChild final : public Folder {
 public:
  FolderWithOneChild(FolderPointer whole, const Child& only)
      : Folder(whole->path()), whole_(std::move(whole)), only_(only) {}

  absl::StatusOr<FolderPointer> Enter(const std::string& child) const override {
    return only_.may_be_folder && child == only_.name ? whole_->Enter(child) : nullptr;
  }

  absl::StatusOr<std::optional<File>> Open(const std::string& child) const override {
    if (!only_.may_be_file || child != only_.name) return std::nullopt;
    TS_ASSIGN_OR_RETURN(std::optional<File> file, whole_->Open(child));
    if (file) return file;
    return Error(ErrorReason::kIoError, "%s, which is all that is served there, is missing",
                 Quote(child));
  }

  absl::StatusOr<std::optional<File>> OpenBelow(const std::string& path) const override {
    return whole_->OpenBelow(path);
  }

  absl::StatusOr<Children> List() const override {
    return std::make_shared<const std::vector<Child>>(1, only_);
  }

  std::shared_ptr<const BlobFinder> ChunkFiles(const BlobPointer& metadata) const override {
    return whole_->ChunkFiles(metadata);
  }

 private:
  const FolderPointer whole_;
  const Child& only_;
};

}  // namespace

bool IsPlainPath(std::string_view path) {
  while (true) {
    const std::string_view part = path.substr(0, path.find('/'));
    if (part.empty() || part == "." || part == ".." || part.find('\0') != std::string_view::npos)
      return false;
    if (part.size() == path.size()) return true;
    path.remove_prefix(part.size() + 1);
  }
}

absl::StatusOr<std::optional<Folder::File>> Folder::OpenBelow(const std::string& path) const {
  const size_t slash = path.find('/');
  if (slash == std::string::npos) return Open(path);
  TS_ASSIGN_OR_RETURN(const auto child, Enter(path.substr(0, slash)));
  if (child != nullptr) return child->OpenBelow(path.substr(slash + 1));
  // A link that leads nowhere is a fault, and no missing folder.
  TS_ASSIGN_OR_RETURN(std::optional<File> in_the_way, Open(path.substr(0, slash)));
  if (in_the_way && in_the_way->blob.ok()) in_the_way.reset();
  return in_the_way;
}

absl::StatusOr<FolderPointer> Mount::Root(Purpose purpose) {
  TS_ASSIGN_OR_RETURN(FolderPointer root, OpenRoot(purpose));
  if (!only_child_) return root;
  return std::make_unique<FolderWithOneChild>(std::move(root), *only_child_);
}

}  // namespace tensorslice::server
