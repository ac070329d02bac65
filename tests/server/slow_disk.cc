// Preloaded into the server by tests/support/slow_disk.py. While the directory SLOW_DISK_ORDERS has
// a file `writes` or `reads`, those wait, except for the start of a file, where its header is. Each
// one that waits makes the file `waiting`.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

namespace {

void WaitWhileOrdered(const char* order, off_t offset) {
  constexpr off_t kHeaderBytes = 4096;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets variables.
  const std::string orders = std::string(std::getenv("SLOW_DISK_ORDERS")) + "/";
  while (offset >= kHeaderBytes && access((orders + order).c_str(), F_OK) == 0) {
    close(creat((orders + "waiting").c_str(), S_IRUSR | S_IWUSR));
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

ssize_t pread(int descriptor, void* out, size_t size, off_t offset) {
  WaitWhileOrdered("reads", offset);
  return reinterpret_cast<decltype(&pread)>(dlsym(RTLD_NEXT, "pread"))(descriptor, out, size,
                                                                       offset);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
