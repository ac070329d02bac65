#include "io/spool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::io {

std::string TemporaryDirectory() {
  const char* chosen = secure_getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

absl::StatusOr<File> OpenSpoolFile(const std::filesystem::path& directory,
                                   const std::string& name) {
  int descriptor = open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  if (descriptor < 0) {  // Not every file system has O_TMPFILE.
    std::string path = directory / ".tensorslice-spool-XXXXXX";
    descriptor = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor < 0) {
      // Whatever else it is, it must not pass for a missing or forbidden tensor.
      const absl::Status error = ErrnoError(errno, "make a temporary file in", directory.native());
      return absl::IsResourceExhausted(error)
                 ? error
                 : MakeError(ErrorReason::kIoError, std::string(error.message()));
    }
    unlink(path.c_str());
  }
  return File(descriptor, name);
}

// A page without space would raise SIGBUS, so this writes zeros where space cannot be claimed.
absl::StatusOr<SharedBytes> MapSpoolFile(const std::filesystem::path& directory, int64_t bytes,
                                         std::shared_ptr<const void> companion) {
  TS_ASSIGN_OR_RETURN(const File file, OpenSpoolFile(directory, "the spooled result"));
  TS_RETURN_IF_ERROR(file.CheckRoomFor(bytes));
  if (const int error = posix_fallocate(file.descriptor(), 0, bytes); error != 0)
    return ErrnoError(error, "make room for", file.name());
  void* const start =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
  if (start == MAP_FAILED) return ErrnoError(errno, "map", file.name());
  const auto unmap = [bytes, companion = std::move(companion)](void* mapping) {
    munmap(mapping, bytes);
  };
  return SharedBytes{{start, unmap}, {static_cast<std::byte*>(start), static_cast<size_t>(bytes)}};
}

}  // namespace tensorslice::io
