#include "storage/blob.h"

#include "tensorslice/error.h"
#include "tensorslice/tensor.h"

namespace tensorslice {

bool IsPassing(const absl::Status& error) {
  const ErrorReason reason = DetailsOf(error).reason;
  return reason == ErrorReason::kIoError || reason == ErrorReason::kOutOfResources ||
         reason == ErrorReason::kSourceChanged || reason == ErrorReason::kOverloaded;
}

std::string Digest(std::span<const std::byte> facts) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a.
  for (const std::byte byte : facts)
    hash = (hash ^ std::to_integer<uint64_t>(byte)) * 0x100000001b3;
  return absl::StrFormat("%016x", hash);
}

PendingPointer<FetchedBytes> Blob::StartFetch(ByteRange range) const {
  return Deferred<FetchedBytes>(
      /*is_quick=*/false, [this, range]() -> absl::StatusOr<FetchedBytes> {
        TS_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(range.size()));
        TS_RETURN_IF_ERROR(ReadAt(range.begin, buffer.bytes()));
        const auto owner = std::make_shared<Buffer>(std::move(buffer));
        return FetchedBytes{range, owner->bytes().data(), owner};
      });
}

}  // namespace tensorslice
