#include "server/spool.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "file_source.h"
#include "io/file.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

absl::StatusOr<io::File> OpenNameless(const std::filesystem::path& directory) {
  int descriptor = open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  if (descriptor < 0) {  // Not every file system has O_TMPFILE.
    std::string path = directory / ".tensorslice-spool-XXXXXX";
    descriptor = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor < 0) {
      // Whatever else it is, it is the server's trouble, and no missing or forbidden tensor.
      const absl::Status error = io::ErrnoError(errno, "spool the input in", directory.native());
      return absl::IsResourceExhausted(error)
                 ? error
                 : MakeError(ErrorReason::kIoError, std::string(error.message()));
    }
    unlink(path.c_str());
  }
  return io::File(descriptor, "the spooled input");
}

}  // namespace

absl::StatusOr<Spool> Spool::Make(const std::filesystem::path& directory, int64_t bytes) {
  TS_ASSIGN_OR_RETURN(io::File file, OpenNameless(directory));
  TS_RETURN_IF_ERROR(file.CheckRoomFor(bytes));
  return Spool(std::make_shared<const io::File>(std::move(file)));
}

absl::Status Spool::WriteAt(int64_t offset, std::span<const std::byte> bytes) const {
  return file_->WriteAt(offset, bytes);
}

std::shared_ptr<const Source> Spool::SourceAt(int64_t offset, const TensorSpec& spec) const {
  return MakePrivateFileSource(file_, offset, spec);
}

}  // namespace tensorslice::server
