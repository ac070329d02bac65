// Preloaded into the server by tests/support/slow_disk.py. While the directory SLOW_DISK_ORDERS has
// a file `writes` or `reads`, those wait, except for the start of a file, where its header is. Each
// one that waits makes the file `waiting`. Each scan of a folder adds a byte to the file `scans`.
// While a file `failing` holds "N ERRNO", each read adds a byte to the file `counted`, and the Nth
// fails with that error, or for 0 finds the end of its file.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>

namespace {

std::string PathOf(const char* file) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets variables.
  return std::string(std::getenv("SLOW_DISK_ORDERS")) + "/" + file;
}

void Append(const char* file) { std::ofstream(PathOf(file), std::ios::app) << '.'; }

void WaitWhileOrdered(const char* order, off_t offset) {
  constexpr off_t kHeaderBytes = 4096;
  while (offset >= kHeaderBytes && access(PathOf(order).c_str(), F_OK) == 0) {
    Append("waiting");
    usleep(10'000);
  }
}

// Counts a read, and returns the error that is ordered for it. Appending is atomic, so each read of
// any thread gets a number of its own.
std::optional<int> OrderedFailure() {
  off_t nth = 0;
  int error = 0;
  if (!(std::ifstream(PathOf("failing")) >> nth >> error)) return std::nullopt;
  const int counted = open(PathOf("counted").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  const bool is_nth = write(counted, ".", 1) == 1 && lseek(counted, 0, SEEK_CUR) == nth;
  close(counted);
  return is_nth ? std::optional(error) : std::nullopt;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

ssize_t pwritev(int descriptor, const iovec* pieces, int count, off_t offset) {
  WaitWhileOrdered("writes", offset);
  return reinterpret_cast<decltype(&pwritev)>(dlsym(RTLD_NEXT, "pwritev"))(descriptor, pieces,
                                                                           count, offset);
}

DIR* fdopendir(int descriptor) {
  Append("scans");
  return reinterpret_cast<decltype(&fdopendir)>(dlsym(RTLD_NEXT, "fdopendir"))(descriptor);
}

ssize_t pread(int descriptor, void* out, size_t size, off_t offset) {
  WaitWhileOrdered("reads", offset);
  if (const std::optional<int> error = OrderedFailure()) {
    errno = *error;
    return *error == 0 ? 0 : -1;
  }
  return reinterpret_cast<decltype(&pread)>(dlsym(RTLD_NEXT, "pread"))(descriptor, out, size,
                                                                       offset);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
