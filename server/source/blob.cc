#include "server/blob.h"

namespace tensorslice::server {

bool IsPassing(const absl::Status& error) {
  const ErrorReason reason = DetailsOf(error).reason;
  return reason == ErrorReason::kIoError || reason == ErrorReason::kOutOfResources ||
         reason == ErrorReason::kSourceChanged;
}

std::string Digest(std::span<const std::byte> facts) {
  uint64_t hash = 0xcbf29ce484222325;  // This is FNV-1a.
  for (const std::byte byte : facts)
    hash = (hash ^ std::to_integer<uint64_t>(byte)) * 0x100000001b3;
  return absl::StrFormat("%016x", hash);
}

absl::Status Inspect(const Blob& blob, const Cache::Reserve& reserve,
                     absl::FunctionRef<void(const format::HeaderSource&)> use) {
  absl::Status failure;
  const auto note = [&](absl::Status status) {
    failure.Update(status);
    return status;
  };
  const auto read = [&](int64_t offset, std::span<std::byte> out) {
    return failure.ok() ? note(blob.ReadAt(offset, out, {})) : failure;
  };
  const auto grant = [&](int64_t bytes) {
    const absl::Status status = reserve(bytes);
    return status.ok() ? absl::OkStatus()
                       : note(WithContext(status, Quote(blob.description().path)));
  };
  const auto anticipate = [&blob](std::span<const int64_t> offsets) { blob.Anticipate(offsets); };
  use({blob.description().size, read, grant, anticipate});
  TS_RETURN_IF_ERROR(failure);
  return blob.Verify();
}

}  // namespace tensorslice::server
