// Preloaded into the server by tests/support/slow_disk.py. While the directory SLOW_DISK_ORDERS has
// a file `writes` or `reads`, those wait, except for the start of a file, where its header is. Each
// one that waits makes the file `waiting`. Each scan of a folder adds a byte to the file `scans`.
#include <dirent.h>
#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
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
  return reinterpret_cast<decltype(&pread)>(dlsym(RTLD_NEXT, "pread"))(descriptor, out, size,
                                                                       offset);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
