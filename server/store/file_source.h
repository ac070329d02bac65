// Sources whose bytes are in a file.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "catalog.h"
#include "io/file.h"
#include "server/source.h"
#include "server/store.h"
#include "windows.h"

namespace tensorslice::server {

// Opens stored tensors. Thread-safe; its sources may outlive it.
class SourceFactory {
 public:
  explicit SourceFactory(const StoreOptions& options);

  absl::StatusOr<std::shared_ptr<const Source>> Make(const FoundTensor& tensor) const;

 private:
  ReadMode mode_;
  std::shared_ptr<WindowCache> windows_;
};

// A row-major, little-endian tensor at `offset` of `file`, which nobody else can change.
std::shared_ptr<const Source> MakePrivateFileSource(std::shared_ptr<const io::File> file,
                                                    int64_t offset, const TensorSpec& spec);

}  // namespace tensorslice::server
