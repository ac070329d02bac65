#include "streams.h"

#include <unistd.h>

#include <cerrno>
#include <vector>

#include "tensorslice/internal/status_macros.h"

namespace tensorslice::cli {

absl::StatusOr<io::File> OpenInput(const std::string& path) {
  if (path != "-") return io::File::Open(path, O_RDONLY);
  return io::File(dup(STDIN_FILENO), "standard input");
}

absl::Status ReadToEnd(const io::File& file,
                       const std::function<absl::Status(std::span<const std::byte>)>& take) {
  std::vector<std::byte> buffer(size_t{256} << 10U);
  while (true) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(file.descriptor(), buffer.data(), buffer.size()));
    if (got < 0) return io::ErrnoError(errno, "read", file.name());
    if (got == 0) return absl::OkStatus();
    TS_RETURN_IF_ERROR(take(std::span(buffer).first(got)));
  }
}

absl::Status WriteAll(const io::File& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t put = TEMP_FAILURE_RETRY(write(file.descriptor(), bytes.data(), bytes.size()));
    if (put < 0) return io::ErrnoError(errno, "write", file.name());
    bytes = bytes.subspan(put);
  }
  return absl::OkStatus();
}

}  // namespace tensorslice::cli
