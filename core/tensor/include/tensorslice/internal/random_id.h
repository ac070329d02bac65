#pragma once

#include <random>
#include <string>

#include "absl/strings/str_format.h"

namespace tensorslice {

// Returns 128 random bits in hexadecimal. The bits come from the system rather than from a seed, so
// no two processes draw the same.
inline std::string RandomId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(), random());
}

}  // namespace tensorslice
