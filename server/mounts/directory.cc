#include "mounts/directory.h"

#include <dirent.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>
#include <tuple>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

bool MeansAbsent(int error_number) {
  return error_number == ENOENT || error_number == ENOTDIR || error_number == ENAMETOOLONG ||
         error_number == ELOOP;
}

// Returns where the open file really is, ending in '/'.
absl::StatusOr<std::string> RealPath(const io::File& file) {
  std::error_code error;
  std::string path = std::filesystem::read_symlink(file.ProcPath(), error);
  if (error) {
    return Error(ErrorReason::kIoError, "cannot tell from /proc where %s is: %s",
                 Quote(file.name()), error.message());
  }
  if (!path.ends_with('/')) path += '/';
  return path;
}

}  // namespace

absl::StatusOr<std::optional<io::FileStatus>> Directory::Examine(const std::string& child) const {
  io::FileStatus status{};
  if (fstatat(descriptor(), child.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) return status;
  const int error = errno;
  if (MeansAbsent(error)) return std::nullopt;
  return io::ErrnoError(error, "look into", file_.name());
}

absl::Status Directory::Scan(
    absl::FunctionRef<absl::Status(const std::string&, unsigned)> visit) const {
  const int readable = openat(descriptor(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (readable < 0) return io::ErrnoError(errno, "list", file_.name());
  const auto close_stream = [](DIR* stream) { closedir(stream); };
  const std::unique_ptr<DIR, decltype(close_stream)> stream(fdopendir(readable));
  if (stream == nullptr) {
    const io::File closer(readable, "");
    return io::ErrnoError(ENOMEM, "list", file_.name());
  }
  while (true) {
    errno = 0;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): safe on a stream that no other thread has.
    const dirent* entry = readdir(stream.get());
    if (entry == nullptr) break;
    const std::string child = entry->d_name;
    if (child != "." && child != "..") TS_RETURN_IF_ERROR(visit(child, entry->d_type));
  }
  return errno == 0 ? absl::OkStatus() : io::ErrnoError(errno, "list", file_.name());
}

absl::Status Directory::Sync() const {
  TS_ASSIGN_OR_RETURN(const io::File readable, file_.OpenAt(".", O_RDONLY | O_DIRECTORY));
  return readable.Sync();
}

void Directory::Revalidate(const std::string& child) const {
  // NFS trusts what it knows of the entries, and of their absence, until the directory changes.
  struct statx ignored{};
  statx(descriptor(), "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_CTIME, &ignored);
  // The kernel must ask the volume about the target of an exclusive creation. This one then fails
  // and changes nothing, since a directory cannot be linked.
  std::ignore = linkat(descriptor(), ".", descriptor(), child.c_str(), 0);
}

absl::StatusOr<Directory> DirectoryTree::Root() const {
  const int descriptor = open(root_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return io::ErrnoError(errno, "open the data directory", root_.native());
  return Directory(descriptor, "");
}

absl::StatusOr<std::optional<Directory>> DirectoryTree::Enter(const Directory& parent,
                                                              const std::string& child,
                                                              Purpose purpose) const {
  constexpr int kFlags = O_PATH | O_DIRECTORY | O_CLOEXEC;
  std::string path = parent.path() + child + '/';
  int descriptor = openat(parent.descriptor(), child.c_str(), kFlags | O_NOFOLLOW);
  const bool may_be_link = descriptor < 0 && (errno == ENOTDIR || errno == ELOOP);
  if (may_be_link) descriptor = openat(parent.descriptor(), child.c_str(), kFlags);
  if (descriptor < 0) {
    if (MeansAbsent(errno)) return std::nullopt;
    return io::ErrnoError(errno, "open", path);
  }
  Directory directory(descriptor, std::move(path));
  if (may_be_link) TS_RETURN_IF_ERROR(CheckInside(directory.file(), purpose));
  return directory;
}

absl::StatusOr<io::FileStatus> DirectoryTree::ExamineTarget(const Directory& parent,
                                                            const std::string& child) const {
  TS_ASSIGN_OR_RETURN(const io::File target, Follow(parent, child));
  return target.Stat();
}

absl::StatusOr<io::File> DirectoryTree::Open(const Directory& parent,
                                             const std::string& child) const {
  constexpr int kFlags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
  std::string path = parent.path() + child;
  int descriptor = openat(parent.descriptor(), child.c_str(), kFlags | O_NOFOLLOW);
  if (descriptor < 0 && errno != ELOOP) return io::ErrnoError(errno, "open", path);
  if (descriptor < 0) {
    TS_ASSIGN_OR_RETURN(const io::File target, Follow(parent, child));
    descriptor = open(target.ProcPath().c_str(), kFlags);
    if (descriptor < 0) return io::ErrnoError(errno, "open", path);
  }
  return io::File(descriptor, std::move(path));
}

absl::StatusOr<std::optional<io::File>> DirectoryTree::OpenDirectly(const std::string& path) const {
  TS_ASSIGN_OR_RETURN(const Directory root, Root());
  const open_how how{.flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                     .resolve = RESOLVE_NO_SYMLINKS};
  const auto descriptor =
      static_cast<int>(syscall(SYS_openat2, root.descriptor(), path.c_str(), &how, sizeof(how)));
  if (descriptor >= 0) return io::File(descriptor, path);
  if (errno == ENOENT) return std::nullopt;
  return io::ErrnoError(errno, "open", path);
}

std::optional<io::FileStatus> DirectoryTree::StatUnchecked(const std::string& path) const {
  io::FileStatus status{};
  return stat((root_.native() + '/' + path).c_str(), &status) == 0 ? std::optional(status)
                                                                   : std::nullopt;
}

// O_PATH pins the target without opening it, so nothing outside is touched before the check.
absl::StatusOr<io::File> DirectoryTree::Follow(const Directory& parent,
                                               const std::string& link) const {
  std::string path = parent.path() + link;
  const int descriptor = openat(parent.descriptor(), link.c_str(), O_PATH | O_CLOEXEC);
  if (descriptor < 0) {
    if (!MeansAbsent(errno)) return io::ErrnoError(errno, "follow the link", path);
    return Error(ErrorReason::kDamagedFile, "%s is a link that leads to no file", Quote(path));
  }
  io::File target(descriptor, std::move(path));
  TS_RETURN_IF_ERROR(CheckInside(target, Purpose::kRead));
  return target;
}

absl::Status DirectoryTree::CheckInside(const io::File& target, Purpose purpose) const {
  if (purpose == Purpose::kRead && follow_outside_links_) return absl::OkStatus();
  TS_ASSIGN_OR_RETURN(const Directory root, Root());
  TS_ASSIGN_OR_RETURN(const std::string real_root, RealPath(root.file()));
  TS_ASSIGN_OR_RETURN(const std::string target_path, RealPath(target));
  if (target_path.starts_with(real_root)) return absl::OkStatus();
  return Error(ErrorReason::kLinkOutsideStore, "%s is a link that leaves the data directory; %s",
               Quote(target.name()),
               purpose == Purpose::kRead
                   ? "start the server with --follow-outside-links to allow that"
                   : "nothing is ever written there");
}

}  // namespace tensorslice::server
