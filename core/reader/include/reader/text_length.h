// A result's size must be known when it is planned, so text of variable length is served with the
// length of its longest element. Finding that takes a pass over all chunks, whose outcome is
// cached.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "reader/source.h"

namespace tensorslice {

inline bool HasVariableText(const format::StoredTensor& tensor) {
  return tensor.chunking != nullptr && tensor.chunking->has_variable_text();
}

// Gives an array of variable text its length. The length becomes a
// part of the version, so a `pinned_version` spares the pass on any server. This may block.
absl::Status MeasureText(StoredArray& array, std::string_view pinned_version, Caches& caches);

}  // namespace tensorslice
