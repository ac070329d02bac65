// The Decompressor of a client-only build, which links no compressors.
#include "steps.h"
#include "tensorslice/error.h"

namespace tensorslice::decode {

Decompressor::Decompressor() = default;
Decompressor::~Decompressor() = default;

absl::StatusOr<int64_t> Decompressor::Run(const format::Codec& /*codec*/,
                                          std::span<const std::byte> /*in*/, ByteRange /*needed*/,
                                          std::span<std::byte> /*out*/) {
  return Error(ErrorReason::kUnsupportedFormat, "a client-only build decompresses no chunks");
}

}  // namespace tensorslice::decode
