#include "server/spool.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "byte_counter.h"
#include "file_source.h"
#include "io/file.h"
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

struct Spool::Parts {
  io::File file;
  ByteCounter counter;
};

absl::StatusOr<std::unique_ptr<Spool>> Spool::Make(const std::filesystem::path& directory,
                                                   const TensorSpec& spec) {
  TS_ASSIGN_OR_RETURN(io::File file, OpenNameless(directory));
  TS_RETURN_IF_ERROR(file.Reserve(spec.byte_count()));
  return std::unique_ptr<Spool>(
      new Spool(std::make_unique<Parts>(Parts{std::move(file), ByteCounter(spec)})));
}

Spool::Spool(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Spool::~Spool() = default;

absl::Status Spool::Append(std::span<const std::byte> bytes) {
  TS_RETURN_IF_ERROR(parts_->counter.CheckRoom(std::ssize(bytes)));
  TS_RETURN_IF_ERROR(parts_->file.WriteAt(parts_->counter.received(), bytes));
  parts_->counter.Add(std::ssize(bytes));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Source>> Spool::Finish() {
  TS_RETURN_IF_ERROR(parts_->counter.CheckComplete());
  return MakePrivateFileSource(std::move(parts_->file), parts_->counter.spec());
}

}  // namespace tensorslice::server
