#include "mount_point.h"

#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>
#include <utility>

#include "catalog/entries.h"
#include "mounts/remote_mount.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

// Returns the entry of a file or folder of that name, if the name says that it could be served by
// itself.
std::optional<Entry> ServedEntryOf(const Child& child, const format::FormatTable& formats) {
  std::vector<Entry> entries;
  AddEntries(formats, "", child, entries);
  for (const Entry& entry : entries) {
    if ((entry.format != nullptr && entry.format != &formats.unnamed()) || entry.store != nullptr)
      return entry;
  }
  return std::nullopt;
}

// Fails unless a file whose name fits no format has the mark of one.
absl::Status CheckMark(const std::filesystem::path& path, const format::FormatTable& formats) {
  if (!formats.Split("", path.filename().native())) return format::WhyNotRead(path.native());
  std::ifstream file(path, std::ios::binary);
  if (!file) return io::ErrnoError(errno, "open", path.native());
  std::string start(format::kMarkBytes, '\0');
  start.resize(file.read(start.data(), format::kMarkBytes).gcount());
  const format::HeaderSource source(std::as_bytes(std::span(start)));
  TS_ASSIGN_OR_RETURN(const format::Format* row, formats.Recognize(formats.unnamed(), source));
  return row != &formats.unnamed() ? absl::OkStatus()
                                   : WithContext(row->read(source).status(), Quote(path.native()));
}

absl::StatusOr<std::unique_ptr<Mount>> MountUrl(const std::string& where,
                                                const MountPoint::Shared& shared) {
  TS_ASSIGN_OR_RETURN(remote::Location location, remote::Location::Parse(where));
  std::string& path = location.path;
  const bool has_slash = path.ends_with('/');
  if (has_slash) path.pop_back();
  const std::string name = path.substr(path.rfind('/') + 1);
  const std::optional<Entry> only = ServedEntryOf({name, !has_slash, true}, shared.formats);
  if (only) {
    path.resize(path.size() - name.size());
  } else if (!path.empty()) {
    path += '/';
  }
  remote::RemoteOptions options = shared.options.remote;
  options.immutable = shared.options.immutable;
  TS_ASSIGN_OR_RETURN(auto mount, MakeRemoteMount(std::move(location), options, shared.caches,
                                                  shared.remote_counts));
  const bool is_store = only && only->kind == Entry::Kind::kStore;
  if (only) mount->ShowOnly({name, !is_store, is_store});
  return mount;
}

}  // namespace

absl::StatusOr<std::unique_ptr<MountPoint>> MountPoint::Make(const std::string& where,
                                                             std::string prefix, bool may_write,
                                                             const Shared& shared) {
  if (remote::Location::IsUrl(where)) {
    TS_ASSIGN_OR_RETURN(std::unique_ptr<Mount> mount, MountUrl(where, shared));
    return std::make_unique<MountPoint>(std::move(mount), std::move(prefix), shared);
  }
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(where, error);
  if (error) return io::ErrnoError(error.value(), "open the data directory", where);
  const std::filesystem::path last = path.has_filename() ? path : path.parent_path();
  const bool is_file = std::filesystem::is_regular_file(last, error);
  const Child child{last.filename(), is_file, !is_file};
  const std::optional<Entry> entry = ServedEntryOf(child, shared.formats);
  if (is_file && !entry) TS_RETURN_IF_ERROR(CheckMark(last, shared.formats));
  const auto exists = [&](const std::string& name) {
    return access((last / name).c_str(), F_OK) == 0;
  };
  const bool is_one_entry =
      is_file || (entry && !may_write && std::ranges::any_of(entry->store->markers, exists));

  // A file that the operator names may be a link to anywhere, as those of a model cache are.
  const StoreOptions& options = shared.options;
  auto owned = std::make_unique<DirectoryMount>(
      is_one_entry ? last.parent_path() : path,
      DirectoryMount::Options{options.follow_outside_links ||
                                  (is_one_entry && std::filesystem::is_symlink(last, error)),
                              options.immutable, options.read_mode, options.idle_files},
      shared.caches.headers);
  DirectoryMount& mount = *owned;
  if (is_one_entry) mount.ShowOnly(child);
  // Opening the root takes no permission, but one that cannot be entered would serve nothing.
  TS_ASSIGN_OR_RETURN(const Directory root, mount.tree().Root());
  if (faccessat(root.descriptor(), ".", X_OK, AT_EACCESS) != 0)
    return io::ErrnoError(errno, "open the data directory", where);
  auto point = std::make_unique<MountPoint>(std::move(owned), std::move(prefix), shared);
  if (!may_write || is_one_entry) return point;
  // A server on a full disk can still read, so it starts.
  const absl::Status prepared =
      point->uploads.emplace(mount, point->catalog, options.quota_bytes).Prepare();
  if (prepared.ok() || absl::IsResourceExhausted(prepared)) return point;
  return WithContext(prepared, "--writable needs a data directory that it can write to");
}

}  // namespace tensorslice::server
