#pragma once

#include <cstdint>
#include <optional>

#include "tensorslice/error.h"

namespace tensorslice {

// An index that lies outside its axis. The fields are those of ErrorDetails.
struct StrayIndex {
  int64_t index = 0;
  int64_t axis = 0;
  std::optional<int64_t> entry;
};

// Returns a kIndexOutOfRange error whose details name `stray`.
template <typename... Args>
absl::Status OutOfRange(const StrayIndex& stray, const absl::FormatSpec<Args...>& format,
                        const Args&... args) {
  constexpr ErrorReason kReason = ErrorReason::kIndexOutOfRange;
  return WithDetails(
      Error(kReason, format, args...),
      {.reason = kReason, .index = stray.index, .axis = stray.axis, .entry = stray.entry});
}

}  // namespace tensorslice
