#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "budget/demand.h"
#include "reader/source.h"
#include "tensorslice/batch.h"

namespace tensorslice::server {

// Turns the names of stored tensors into sources. Thread-safe.
class Opener {
 public:
  virtual ~Opener() = default;

  // Holding the result keeps its bytes available, whatever happens to its name. This may block.
  virtual absl::StatusOr<SourcePointer> Open(const Stored& tensor) = 0;

  // Returns what Open waits for.
  virtual Work WorkToOpen(std::string_view /*name*/) const { return Work::kRead; }

  // Does what Open does if that is unlikely to block, and cannot fail. Otherwise it returns null.
  // The names of one batch may share a `memo`, which starts null and spares them repeated checks.
  using Memo = std::shared_ptr<const void>;
  virtual SourcePointer OpenIfBrief(const Stored& tensor, Memo* memo = nullptr) = 0;
};

}  // namespace tensorslice::server
