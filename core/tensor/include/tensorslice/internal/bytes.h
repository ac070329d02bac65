#pragma once

#include <cstddef>
#include <cstring>
#include <span>

namespace tensorslice {

// `to` has room for all of `from`. GCC 12's std::ranges::copy would move constant bytes one by one.
inline void CopyBytes(std::span<const std::byte> from, std::byte* to) {
  if (!from.empty()) std::memmove(to, from.data(), from.size());
}

}  // namespace tensorslice
