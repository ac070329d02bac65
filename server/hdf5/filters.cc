#include "filters.h"

#include "tensorslice/error.h"

namespace tensorslice::hdf5 {

// The numbers are those that the HDF Group has registered.
absl::StatusOr<format::Codec> CodecOf(std::span<const uint32_t> filter, int64_t element_bytes) {
  using format::Codec;
  using enum Codec::Kind;
  const auto setting = [&](size_t i) { return i + 1 < filter.size() ? filter[i + 1] : 0; };
  switch (filter[0]) {
    case 1:
      return Codec{kZlib};
    case 2:
      return Codec{.kind = kShuffle, .shuffled_bytes = setting(0) > 0 ? setting(0) : element_bytes};
    case 3:
      return Codec{kFletcher32};
    case 4:
      return Codec{.kind = kSzip, .settings = {setting(0), setting(1), setting(2), setting(3)}};
    case 32000:
      return Codec{kLzf};
    case 32001:
      return Codec{kBlosc};
    case 32004:
      return Codec{kLz4Blocks};
    case 32008:
      return Codec{.kind = kBitshuffle,
                   .shuffled_bytes = setting(2) > 0 ? setting(2) : element_bytes,
                   .settings = {setting(3), setting(4)}};
    case 32015:
      return Codec{kZstd};
    default:
      return Error(ErrorReason::kUnsupportedFormat,
                   "it has the filter %d, which this server does not read", filter[0]);
  }
}

}  // namespace tensorslice::hdf5
