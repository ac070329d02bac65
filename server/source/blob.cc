#include "server/blob.h"

namespace tensorslice::server {

absl::Status Inspect(const Blob& blob, const Cache::Reserve& reserve,
                     absl::FunctionRef<void(const format::HeaderSource&)> use) {
  absl::Status failure;
  const auto note = [&](absl::Status status) {
    failure.Update(status);
    return status;
  };
  const auto read = [&](int64_t offset, std::span<std::byte> out) {
    return note(blob.ReadAt(offset, out, {}));
  };
  const auto grant = [&](int64_t bytes) {
    const absl::Status status = reserve(bytes);
    return status.ok() ? absl::OkStatus()
                       : note(WithContext(status, Quote(blob.description().path)));
  };
  use({blob.description().size, read, grant});
  TS_RETURN_IF_ERROR(failure);
  return blob.Verify();
}

}  // namespace tensorslice::server
