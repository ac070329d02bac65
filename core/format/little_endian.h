// The length fields in front of headers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tensorslice/layout.h"  // Which insists on a little-endian host.

namespace tensorslice::format {

// `field` has at most eight bytes.
inline uint64_t DecodeLittleEndian(std::string_view field) {
  uint64_t value = 0;
  field.copy(reinterpret_cast<char*>(&value), sizeof(value));
  return value;
}

inline std::string EncodeLittleEndian(uint64_t value, size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

}  // namespace tensorslice::format
