// Files that close themselves. A read or a write either transfers all its bytes or returns an error
// that names the file.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace tensorslice::io {

// Returns an error such as "cannot `action` '`name`': No space left on device", with the reason
// that fits `error_number`.
absl::Status ErrnoError(int error_number, std::string_view action, std::string_view name);

using FileStatus = struct stat;

// The kind of file system that holds a file.
enum class VolumeKind : uint8_t {
  kLocal,
  kFuse,
  kOther,  // Any other kind, which may be across a network.
};

// An open file or directory. Move-only. Calls that take an offset are thread-safe.
class File {
 public:
  // Opens `path` with open(2)'s `flags` and O_CLOEXEC. A new file gets mode 0666, less the umask.
  static absl::StatusOr<File> Open(const std::string& path, int flags);

  // Takes ownership of `descriptor`. Errors will call the file `name`.
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}

  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}
  File& operator=(File&& other) noexcept;
  ~File();

  int descriptor() const { return descriptor_; }
  const std::string& name() const { return name_; }

  // Returns a path that leads to this very file for as long as it is open, even if it has no name.
  std::string ProcPath() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

  // Like Open, for a path that starts at this directory.
  absl::StatusOr<File> OpenAt(const std::string& path, int flags) const;

  absl::StatusOr<FileStatus> Stat() const;

  // Returns the kind of file system that the file is on, or kOther if that cannot be found out.
  VolumeKind Volume() const;

  // Fills `out` with the bytes from `offset` on. Callers know the file's size, so one that ends
  // early is taken to have been truncated, and gives kSourceChanged.
  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const;

  // Starts bringing these bytes into the page cache, and does not wait for them.
  void Prefetch(int64_t offset, int64_t bytes) const;

  absl::Status WriteAt(int64_t offset, std::span<const std::byte> bytes) const;

  // Writes the pieces back to back, with few system calls.
  absl::Status WriteAt(int64_t offset, std::span<const std::span<const std::byte>> pieces) const;

  // Fails with kDiskFull if the file could not now grow to `bytes`.
  absl::Status CheckRoomFor(int64_t bytes) const;

  // Grows the file to `bytes`. Where the file system can, the space is claimed too, so that a full
  // disk shows now rather than after a long transfer.
  absl::Status Reserve(int64_t bytes) const;

  // Makes the contents, or a directory's entries, survive a loss of power.
  absl::Status Sync() const;

 private:
  int descriptor_;
  std::string name_;
};

// Reads all of a text file, such as one of settings or keys. Drops any byte order mark, and turns
// every line ending into "\n". Fails if the file is larger than 4 MiB.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

}  // namespace tensorslice::io
