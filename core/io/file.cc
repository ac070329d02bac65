#include "io/file.h"

#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <system_error>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::io {
namespace {

ErrorReason ReasonOf(int error_number) {
  switch (error_number) {
    case ENOENT:
    case ENOTDIR:
      return ErrorReason::kNotFound;
    case EEXIST:
      return ErrorReason::kAlreadyExists;
    case ENAMETOOLONG:
    case ELOOP:
      return ErrorReason::kInvalidName;
    case EACCES:
    case EPERM:
      return ErrorReason::kAccessDenied;
    case EROFS:
      return ErrorReason::kReadOnly;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
      return ErrorReason::kDiskFull;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
      return ErrorReason::kOutOfResources;
    case ESTALE:
      return ErrorReason::kSourceChanged;
    default:
      return ErrorReason::kIoError;
  }
}

absl::StatusOr<File> OpenFrom(int directory, const std::string& path, int flags) {
  const int descriptor =
      TEMP_FAILURE_RETRY(openat(directory, path.c_str(), flags | O_CLOEXEC, 0666));
  if (descriptor < 0) return ErrnoError(errno, "open", path);
  return File(descriptor, path);
}

}  // namespace

absl::Status ErrnoError(int error_number, std::string_view action, std::string_view name) {
  return Error(ReasonOf(error_number), "cannot %s %s: %s", action, Quote(name),
               std::generic_category().message(error_number));
}

absl::StatusOr<File> File::Open(const std::string& path, int flags) {
  return OpenFrom(AT_FDCWD, path, flags);
}

File& File::operator=(File&& other) noexcept {
  File taken(std::move(other));
  std::swap(descriptor_, taken.descriptor_);
  std::swap(name_, taken.name_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<File> File::OpenAt(const std::string& path, int flags) const {
  return OpenFrom(descriptor_, path, flags);
}

absl::StatusOr<FileStatus> File::Stat() const {
  FileStatus status{};
  if (fstat(descriptor_, &status) != 0) return ErrnoError(errno, "examine", name_);
  return status;
}

// The numbers are those of statfs(2), spelled out because the system's headers lack some.
VolumeKind File::Volume() const {
  struct statfs volume{};
  if (fstatfs(descriptor_, &volume) != 0) return VolumeKind::kOther;
  switch (static_cast<uint32_t>(volume.f_type)) {
    case 0x01021994:  // tmpfs
    case 0xEF53:      // ext4
    case 0x58465342:  // XFS
    case 0x9123683E:  // Btrfs
    case 0x2FC12FC1:  // ZFS
    case 0xF2F52010:  // F2FS
    case 0x794C7630:  // OverlayFS
      return VolumeKind::kLocal;
    case 0x65735546:
      return VolumeKind::kFuse;
    default:
      return VolumeKind::kOther;
  }
}

absl::Status File::ReadAt(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t got = TEMP_FAILURE_RETRY(pread(descriptor_, out.data(), out.size(), offset));
    if (got < 0) return ErrnoError(errno, "read", name_);
    if (got == 0) {
      return Error(ErrorReason::kSourceChanged, "%s was truncated while it was being read",
                   Quote(name_));
    }
    out = out.subspan(got);
    offset += got;
  }
  return absl::OkStatus();
}

void File::Prefetch(int64_t offset, int64_t bytes) const {
  // Linux silently cuts each request to the device's read-ahead size, which is this by default.
  constexpr int64_t kMaxRequestBytes = int64_t{128} << 10U;
  for (int64_t done = 0; done < bytes; done += kMaxRequestBytes) {
    posix_fadvise(descriptor_, offset + done, std::min(bytes - done, kMaxRequestBytes),
                  POSIX_FADV_WILLNEED);
  }
}

absl::Status File::WriteAt(int64_t offset, std::span<const std::byte> bytes) const {
  return WriteAt(offset, std::span(&bytes, 1));
}

absl::Status File::WriteAt(int64_t offset,
                           std::span<const std::span<const std::byte>> pieces) const {
  std::vector<iovec> vectors;
  vectors.reserve(pieces.size());
  for (const auto piece : pieces) {
    if (!piece.empty()) vectors.push_back({const_cast<std::byte*>(piece.data()), piece.size()});
  }
  for (std::span<iovec> rest = vectors; !rest.empty();) {
    const int count = std::min<int64_t>(std::ssize(rest), IOV_MAX);
    ssize_t put = TEMP_FAILURE_RETRY(pwritev(descriptor_, rest.data(), count, offset));
    if (put < 0) return ErrnoError(errno, "write", name_);
    offset += put;
    for (; !rest.empty() && std::cmp_greater_equal(put, rest[0].iov_len); rest = rest.subspan(1)) {
      put -= rest[0].iov_len;
    }
    if (put > 0) rest[0] = {static_cast<char*>(rest[0].iov_base) + put, rest[0].iov_len - put};
  }
  return absl::OkStatus();
}

absl::Status File::CheckRoomFor(int64_t bytes) const {
  TS_ASSIGN_OR_RETURN(const FileStatus status, Stat());
  const int64_t growth = bytes - status.st_size;
  if (growth <= 0) return absl::OkStatus();

  // Passing this limit would raise SIGXFSZ, which ends the process.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && std::cmp_greater(bytes, limit.rlim_cur)) {
    return ErrnoError(EFBIG, "make room for", name_);
  }
  struct statvfs disk{};
  if (fstatvfs(descriptor_, &disk) == 0 && disk.f_blocks > 0 && disk.f_frsize > 0 &&
      growth / disk.f_frsize > disk.f_bavail) {
    return Error(ErrorReason::kDiskFull, "the disk has %s free, and %s are needed",
                 FormatBytes(static_cast<int64_t>(disk.f_bavail * disk.f_frsize)),
                 FormatBytes(growth));
  }
  return absl::OkStatus();
}

absl::Status File::Reserve(int64_t bytes) const {
  TS_ASSIGN_OR_RETURN(const FileStatus status, Stat());
  if (bytes <= status.st_size) return absl::OkStatus();
  // A hopeless fallocate would first fill the disk, and fail everyone else's writes meanwhile.
  TS_RETURN_IF_ERROR(CheckRoomFor(bytes));
  if (TEMP_FAILURE_RETRY(fallocate(descriptor_, 0, 0, bytes)) == 0) return absl::OkStatus();
  if (errno == EOPNOTSUPP && ftruncate(descriptor_, bytes) == 0) return absl::OkStatus();
  return ErrnoError(errno, "make room for", name_);
}

absl::Status File::Sync() const {
  // EINVAL: this kind of file has nothing to flush, as with directories on some file systems.
  if (fsync(descriptor_) != 0 && errno != EINVAL) return ErrnoError(errno, "flush", name_);
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  constexpr size_t kMaxBytes = size_t{4} << 20U;
  TS_ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  std::string text;
  std::array<char, 4096> block{};
  while (const ssize_t got =
             TEMP_FAILURE_RETRY(read(file.descriptor(), block.data(), block.size()))) {
    if (got < 0) return ErrnoError(errno, "read", path);
    if (text.append(block.data(), got).size() > kMaxBytes) {
      return Error(ErrorReason::kLimitExceeded, "%s is larger than %s", Quote(path),
                   FormatBytes(kMaxBytes));
    }
  }
  return absl::StrReplaceAll(std::string(WithoutByteOrderMark(text)),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace tensorslice::io
