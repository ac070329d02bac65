#include "tree.h"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <tuple>

#include "absl/time/clock.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

// Directory entries kept in memory. A directory counts as at least kMinSnapshotWeight of them.
constexpr int64_t kMaxCachedEntries = 1'000'000;
constexpr int64_t kMinSnapshotWeight = 100;

// Object stores mounted as file systems never update a directory's times.
constexpr absl::Duration kMaxSnapshotAge = absl::Seconds(10);

bool MeansAbsent(int error_number) {
  return error_number == ENOENT || error_number == ENOTDIR || error_number == ENAMETOOLONG ||
         error_number == ELOOP;
}

bool SameTime(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

// A second change within one tick of the file system's clock would leave the times as they are.
bool HasSettled(const io::FileStatus& status, absl::Time now) {
  const absl::Duration tick =
      status.st_ctim.tv_nsec == 0 ? absl::Seconds(2) : absl::Milliseconds(50);
  return now - absl::TimeFromTimespec(status.st_ctim) > tick;
}

// Where the open file really is, ending in '/'.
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

void AddEntries(std::string_view child, unsigned type, DirectoryContents& contents) {
  const std::string name(child);
  const bool may_be_link = type == DT_LNK || type == DT_UNKNOWN;
  if (type == DT_DIR || may_be_link) {
    contents.entries.push_back({name + '/', name, std::nullopt});
  }
  if (type == DT_DIR) return;
  const std::optional<NameParts> parts = SplitFileName(child);
  if (!parts) return contents.entries.push_back({name, name, std::nullopt, may_be_link});
  const auto& [kind, stem] = *parts;
  contents.entries.push_back({HasKeys(kind) ? stem + '/' : stem, name, kind});
  if (kind == FileKind::kShardIndex) contents.shard_indexes.push_back(name);
}

}  // namespace

std::span<const DirectoryEntry> DirectoryContents::Labelled(std::string_view label) const {
  return std::ranges::equal_range(entries, label, std::less<>(), &DirectoryEntry::label);
}

bool SameFile(const io::FileStatus& a, const io::FileStatus& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool SameState(const io::FileStatus& a, const io::FileStatus& b) {
  return SameFile(a, b) && a.st_size == b.st_size && SameTime(a.st_mtim, b.st_mtim) &&
         SameTime(a.st_ctim, b.st_ctim);
}

absl::StatusOr<std::optional<io::FileStatus>> Directory::Examine(const std::string& child) const {
  io::FileStatus status{};
  if (fstatat(descriptor(), child.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) return status;
  const int error = errno;
  if (MeansAbsent(error)) return std::nullopt;
  return io::ErrnoError(error, "look into", file_.name());
}

absl::Status Directory::Scan(absl::FunctionRef<void(std::string_view, unsigned)> visit) const {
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
    const std::string_view child = entry->d_name;
    if (child != "." && child != "..") visit(child, entry->d_type);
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

bool Directory::IsSameAs(const Directory& other) const {
  const absl::StatusOr<io::FileStatus> mine = file_.Stat();
  const absl::StatusOr<io::FileStatus> theirs = other.file_.Stat();
  return mine.ok() && theirs.ok() && SameFile(*mine, *theirs);
}

bool Directory::SharesMountWith(const Directory& other) const {
  // Two mounts of one volume have the same device number. Renaming "." always fails, but the mounts
  // are compared first.
  if (renameat(descriptor(), ".", other.descriptor(), ".") != 0 && errno == EXDEV) return false;
  const absl::StatusOr<io::FileStatus> mine = file_.Stat();
  const absl::StatusOr<io::FileStatus> theirs = other.file_.Stat();
  return mine.ok() && theirs.ok() && mine->st_dev == theirs->st_dev;
}

struct Tree::Snapshot {
  io::FileStatus status;
  absl::Time taken;
  DirectoryContents contents;
};

Tree::Tree(std::filesystem::path root, bool follow_outside_links)
    : root_(std::move(root)),
      follow_outside_links_(follow_outside_links),
      snapshots_(kMaxCachedEntries) {}

Tree::~Tree() = default;

absl::StatusOr<Directory> Tree::Root() const {
  const int descriptor = open(root_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return io::ErrnoError(errno, "open the data directory", root_.native());
  return Directory(descriptor, "");
}

absl::StatusOr<std::optional<Directory>> Tree::Enter(const Directory& parent,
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

absl::StatusOr<io::FileStatus> Tree::ExamineTarget(const Directory& parent,
                                                   const std::string& child) const {
  TS_ASSIGN_OR_RETURN(const io::File target, Follow(parent, child));
  return target.Stat();
}

absl::StatusOr<io::File> Tree::Open(const Directory& parent, const std::string& child) const {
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

// O_PATH pins the target without opening it, so nothing outside is touched before the check.
absl::StatusOr<io::File> Tree::Follow(const Directory& parent, const std::string& link) const {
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

absl::Status Tree::CheckInside(const io::File& target, Purpose purpose) const {
  if (purpose == Purpose::kRead && follow_outside_links_) return absl::OkStatus();
  TS_ASSIGN_OR_RETURN(const Directory root, Root());
  TS_ASSIGN_OR_RETURN(const std::string root_path, RealPath(root.file()));
  TS_ASSIGN_OR_RETURN(const std::string target_path, RealPath(target));
  if (target_path.starts_with(root_path)) return absl::OkStatus();
  return Error(ErrorReason::kLinkOutsideStore, "%s is a link that leaves the data directory; %s",
               Quote(target.name()),
               purpose == Purpose::kRead
                   ? "start the server with --follow-outside-links to allow that"
                   : "nothing is ever written there");
}

absl::StatusOr<std::shared_ptr<const DirectoryContents>> Tree::ContentsOf(
    const Directory& directory) const {
  const absl::Time now = absl::Now();
  TS_ASSIGN_OR_RETURN(const io::FileStatus status, directory.file().Stat());
  if (const auto cached = snapshots_.Find(directory.path());
      cached && SameState(cached->status, status) &&
      absl::AbsDuration(now - cached->taken) < kMaxSnapshotAge) {
    return std::shared_ptr<const DirectoryContents>(cached, &cached->contents);
  }
  const auto fresh = std::make_shared<Snapshot>(Snapshot{status, now});
  std::vector<DirectoryEntry>& entries = fresh->contents.entries;
  TS_RETURN_IF_ERROR(directory.Scan(
      [&](std::string_view child, unsigned type) { AddEntries(child, type, fresh->contents); }));
  std::ranges::sort(entries, {}, &DirectoryEntry::label);
  if (HasSettled(status, now)) {
    snapshots_.Put(directory.path(), fresh, kMinSnapshotWeight + std::ssize(entries));
  }
  return std::shared_ptr<const DirectoryContents>(fresh, &fresh->contents);
}

}  // namespace tensorslice::server
