#include "one_entry_mount.h"

#include "tensorslice/view.h"

namespace tensorslice::server {

class OneEntryMount::Top final : public Folder {
 public:
  Top(const OneEntryMount& mount, std::unique_ptr<Folder> whole)
      : mount_(mount),
        whole_(std::move(whole)),
        is_folder_(Alias::Of(mount.name_, /*is_folder=*/true)) {}

  const std::string& path() const override { return whole_->path(); }
  absl::StatusOr<FileId> Id() const override { return whole_->Id(); }

  absl::StatusOr<std::unique_ptr<Folder>> Enter(const std::string& child) const override {
    return is_folder_ && child == mount_.name_ ? whole_->Enter(child) : nullptr;
  }

  absl::StatusOr<std::optional<File>> Open(const std::string& child) const override {
    if (is_folder_ || child != mount_.name_) return std::nullopt;
    TS_ASSIGN_OR_RETURN(std::optional<File> file, whole_->Open(child));
    if (file) return file;
    return Error(ErrorReason::kIoError, "%s, which is all that is served there, is missing",
                 Quote(child));
  }

  absl::StatusOr<std::optional<File>> OpenCompanion(const std::string& path) const override {
    return whole_->OpenBelow(path);
  }

  ContentsOrError List() const override {
    auto contents = std::make_shared<FolderContents>();
    TS_RETURN_IF_ERROR(
        contents->Add(mount_.formats_, "", mount_.name_, !is_folder_, is_folder_, ReserveFreely));
    contents->Sort();
    return contents;
  }

  std::shared_ptr<const BlobFinder> FilesOfArray(const std::string& name,
                                                 const BlobPointer& metadata) const override {
    return whole_->FilesOfArray(name, metadata);
  }

 private:
  const OneEntryMount& mount_;
  const std::unique_ptr<Folder> whole_;
  const bool is_folder_;
};

absl::StatusOr<std::unique_ptr<Folder>> OneEntryMount::Root() {
  TS_ASSIGN_OR_RETURN(std::unique_ptr<Folder> whole, whole_.Root());
  return std::make_unique<Top>(*this, std::move(whole));
}

}  // namespace tensorslice::server
