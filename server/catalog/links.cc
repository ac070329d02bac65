// Links from a key of one file to a key of another. A link names its file relative to the file
// that holds it, and never leads out of the mount.
#include <filesystem>
#include <system_error>
#include <utility>

#include "resolver.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr int kMaxLinksOnAWay = 64;

// Returns the path from the mount's root, which is plain unless it leaves the mount. On a disk, a
// folder may be a link itself, so only the system knows where ".." leads.
std::string PathWithin(const Mount& mount, const std::string& folder, const std::string& file) {
  namespace fs = std::filesystem;
  const fs::path path = fs::path(folder) / file;
  const std::string root = mount.local_path();
  if (root.empty() || IsPlainPath(file)) return path.lexically_normal();
  std::error_code ignored;
  return (fs::relative((root / path).parent_path(), root, ignored) / path.filename())
      .lexically_normal();
}

// Returns where to look for a file, in turn, as libhdf5 does. A data set that has been moved has
// its files beside the one that names them, and a symbolic link has them beside its target.
std::vector<std::string> PlacesOf(const Mount& mount, const std::string& holder,
                                  const std::string& file) {
  namespace fs = std::filesystem;
  const std::string folder = holder.substr(0, holder.rfind('/') + 1);
  const std::string root = mount.local_path();
  std::vector<std::string> places = {PathWithin(mount, folder, file)};
  std::error_code ignored;
  if (!IsPlainPath(places.front()) && !root.empty() &&
      fs::exists(fs::path(root) / folder / file, ignored))
    return places;
  if (file.starts_with('/')) {
    places.push_back(folder + fs::path(file).filename().native());
  } else if (!root.empty() && fs::is_symlink(root + holder, ignored)) {
    places.push_back(
        PathWithin(mount, "", fs::canonical(root + holder, ignored).parent_path() / file));
  }
  return places;
}

absl::Status BlameLink(const absl::Status& error, const KeyInFile& holder,
                       const format::Contents::Links::value_type& link) {
  const auto& [key, target] = link;
  return WithContext(error,
                     absl::StrFormat("key %s of %s is a link to %s%s", Quote(key),
                                     Quote(holder.file.blob->description().path), Quote(target.key),
                                     target.file.empty() ? "" : " in " + Quote(target.file)));
}

}  // namespace

absl::StatusOr<KeyInFile> Resolver::FollowLinks(KeyInFile start) const {
  int links_left = kMaxLinksOnAWay;
  return FollowLinks(std::move(start), links_left);
}

absl::StatusOr<KeyInFile> Resolver::FollowLinks(KeyInFile place, int& links_left) const {
  const auto* link = place.file.contents->LinkOnTheWayTo(place.key);
  if (link == nullptr) return place;
  // A link within a file that leads nowhere has lost no file, and is only skipped.
  const ErrorReason reason =
      link->second.file.empty() ? ErrorReason::kUnsupportedFormat : ErrorReason::kDamagedFile;
  if (--links_left < 0)
    return Error(reason, "links lead in a circle, or through over %d others", kMaxLinksOnAWay);
  auto target = [&]() -> absl::StatusOr<KeyInFile> {
    TS_ASSIGN_OR_RETURN(std::optional<KeyInFile> opened, OpenTarget(place, link->second));
    if (opened) return FollowLinks(*std::move(opened), links_left);
    return Error(reason, "it leads nowhere, since %s is missing",
                 Quote(PathWithin(catalog_.mount(), place.folder, link->second.file)));
  }();
  if (target.ok() && target->item() == nullptr && target->group() == nullptr)
    target = Error(reason, "it leads nowhere, since there is no such key");
  if (!target.ok()) {
    const bool is_within_circle = links_left < 0 && !place.via.empty();
    return is_within_circle ? target.status() : BlameLink(target.status(), place, *link);
  }
  if (place.key != link->first)
    target->key = format::JoinKey(target->key, place.key.substr(link->first.size() + 1));
  return FollowLinks(*std::move(target), links_left);
}

absl::StatusOr<std::optional<FoundTensor>> Resolver::TensorLinkedFrom(const BlobPointer& holder,
                                                                      format::Link link) const {
  if (link.file.empty()) link.file = std::filesystem::path(holder->description().path).filename();
  TS_ASSIGN_OR_RETURN(std::optional<KeyInFile> start, OpenTarget({{holder}}, link));
  if (!start) return std::nullopt;
  start->via.clear();
  TS_ASSIGN_OR_RETURN(const KeyInFile target, FollowLinks(*std::move(start)));
  if (target.item() != nullptr) return TensorAt(target);
  if (target.group() == nullptr) return std::nullopt;
  return Error(ErrorReason::kUnsupportedType, "it is a group, or an array of structures");
}

absl::StatusOr<BlobPointer> Resolver::FileLinkedFrom(const Blob& holder,
                                                     const std::string& file) const {
  TS_ASSIGN_OR_RETURN(const FolderPointer root, catalog_.mount().Root(purpose_));
  const auto places = PlacesOf(catalog_.mount(), holder.description().path, file);
  for (const std::string& path : places) {
    if (!IsPlainPath(path)) continue;
    TS_ASSIGN_OR_RETURN(const auto opened, OpenBelow(*root, path));
    if (opened) return opened->blob;
  }
  if (IsPlainPath(places.front())) return nullptr;
  return Error(ErrorReason::kLinkOutsideStore,
               "it leaves the data directory, so it is not followed");
}

absl::StatusOr<std::optional<KeyInFile>> Resolver::OpenTarget(const KeyInFile& holder,
                                                              const format::Link& link) const {
  KeyInFile target = holder;
  target.key = link.key;
  target.via.push_back(holder.file.blob);
  if (link.file.empty()) return target;
  TS_ASSIGN_OR_RETURN(const BlobPointer file, FileLinkedFrom(*holder.file.blob, link.file));
  if (file == nullptr) return std::nullopt;
  const std::string& path = file->description().path;
  target.folder = path.substr(0, path.rfind('/') + 1);
  const auto named = catalog_.formats().Split(target.folder, path.substr(target.folder.size()));
  TS_ASSIGN_OR_RETURN(target.file, Parse({file}, named && named->format->yields_to_marks
                                                     ? *named->format
                                                     : catalog_.formats().unnamed()));
  return target;
}

}  // namespace tensorslice::server
