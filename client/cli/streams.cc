#include "streams.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <vector>

#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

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

absl::StatusOr<std::string> ReadText(const std::string& path, int64_t max_bytes) {
  TS_ASSIGN_OR_RETURN(const io::File file, OpenInput(path));
  std::string text;
  TS_RETURN_IF_ERROR(ReadToEnd(file, [&](std::span<const std::byte> bytes) {
    text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (std::ssize(text) <= max_bytes) return absl::OkStatus();
    return Error(ErrorReason::kLimitExceeded, "%s is longer than the limit of %s",
                 Quote(file.name()), FormatBytes(max_bytes));
  }));
  text.erase(0, text.size() - WithoutByteOrderMark(text).size());
  return text;
}

absl::StatusOr<std::string> ReadUtf8(const std::string& path, int64_t max_bytes) {
  TS_ASSIGN_OR_RETURN(std::string text, ReadText(path, max_bytes));
  if (IsUtf8(text)) return text;
  return absl::InvalidArgumentError(Quote(path) + " is not UTF-8 text; save it as that");
}

int TerminalColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace tensorslice::cli
