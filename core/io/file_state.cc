#include "io/file_state.h"

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

namespace tensorslice::io {
namespace {

bool SameTime(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

}  // namespace

bool SameFile(const FileStatus& a, const FileStatus& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool SameSizeAndTime(const FileStatus& a, const FileStatus& b) {
  return a.st_size == b.st_size && SameTime(a.st_mtim, b.st_mtim);
}

bool SameState(const FileStatus& a, const FileStatus& b) {
  return SameFile(a, b) && SameSizeAndTime(a, b) && SameTime(a.st_ctim, b.st_ctim);
}

bool HasSettled(const FileStatus& status, std::chrono::system_clock::time_point time) {
  namespace chrono = std::chrono;
  const auto changed =
      chrono::seconds(status.st_ctim.tv_sec) + chrono::nanoseconds(status.st_ctim.tv_nsec);
  const chrono::milliseconds tick(status.st_ctim.tv_nsec == 0 ? 2000 : 50);
  return time.time_since_epoch() - changed > tick;
}

std::string FingerprintOf(const FileStatus& status) {
  static std::atomic<int64_t> serial = 0;
  const std::array<int64_t, 8> fields = {static_cast<int64_t>(status.st_dev),
                                         static_cast<int64_t>(status.st_ino),
                                         status.st_size,
                                         status.st_mtim.tv_sec,
                                         status.st_mtim.tv_nsec,
                                         status.st_ctim.tv_sec,
                                         status.st_ctim.tv_nsec,
                                         HasSettled(status) ? 0 : ++serial};
  return {reinterpret_cast<const char*>(fields.data()), sizeof(fields)};
}

}  // namespace tensorslice::io
