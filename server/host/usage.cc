#include "server/usage.h"

#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>

namespace tensorslice::server {
namespace {

int64_t StatusBytes(std::string_view label) {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == label && status >> kibibytes) break;
  }
  return kibibytes * 1024;
}

}  // namespace

double CpuSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }
int64_t ResidentBytes() { return StatusBytes("VmRSS:"); }
int64_t AnonymousBytes() { return StatusBytes("RssAnon:"); }

int64_t OpenDescriptors() {
  std::error_code error;
  int64_t count = 0;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end;
       !error && entry != end; entry.increment(error)) {
    ++count;
  }
  return count;
}

int64_t MaxDescriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, std::numeric_limits<int>::max()));
}

void FitAllocatorTo([[maybe_unused]] int64_t limit) {
#ifdef __GLIBC__
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread exists yet.
  mallopt(M_ARENA_MAX, static_cast<int>(std::clamp<int64_t>(limit >> 28U, 1, 64)));
  // Blocks of several megabytes would leave holes in an arena that add up to many times their size.
  mallopt(M_MMAP_THRESHOLD, static_cast<int>(std::clamp<int64_t>(limit >> 8U, 2 << 20, 32 << 20)));
  mallopt(M_TRIM_THRESHOLD, static_cast<int>(std::min<int64_t>(limit >> 4U, 64 << 20)));
  // NOLINTEND(concurrency-mt-unsafe)
#endif
}

void TrimMemoryAbove([[maybe_unused]] int64_t limit) {
#ifdef __GLIBC__
  if (AnonymousBytes() > limit) malloc_trim(0);
#endif
}

}  // namespace tensorslice::server
