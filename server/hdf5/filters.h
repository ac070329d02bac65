#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "format/chunking.h"

namespace tensorslice::hdf5 {

// Whether only libhdf5 undoes the filter, which is so for N-bit and scale-offset.
constexpr bool IsLeftToLibrary(uint32_t filter) { return filter == 5 || filter == 6; }

// The filters that have a codec here, and none in libhdf5.
inline constexpr auto kPluginFilters = std::to_array<uint32_t>({32000, 32001, 32004, 32008, 32015});

// `filter` is a number and then any settings.
absl::StatusOr<format::Codec> CodecOf(std::span<const uint32_t> filter, int64_t element_bytes);

}  // namespace tensorslice::hdf5
