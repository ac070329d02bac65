#include "format/parse_once.h"

namespace tensorslice::format {

absl::Status Inspect(const Blob& blob, const Cache::Reserve& reserve,
                     absl::FunctionRef<void(const HeaderSource&)> use) {
  absl::Status failure;
  const auto note = [&](absl::Status status) {
    failure.Update(status);
    return status;
  };
  const auto read = [&](int64_t offset, std::span<std::byte> out) {
    return failure.ok() ? note(blob.ReadAt(offset, out)) : failure;
  };
  const auto grant = [&](int64_t bytes) {
    const absl::Status status = reserve ? reserve(bytes) : absl::OkStatus();
    return status.ok() ? absl::OkStatus()
                       : note(WithContext(status, Quote(blob.description().path)));
  };
  const auto anticipate = [&blob](std::span<const int64_t> offsets) { blob.Anticipate(offsets); };
  use({blob.description().size, read, grant, anticipate});
  TS_RETURN_IF_ERROR(failure);
  return blob.Verify();
}

}  // namespace tensorslice::format
