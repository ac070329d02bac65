// Asks libhdf5 where a file's data lies, and nothing else. The library crashes or hangs on some
// damaged files, so it runs in other processes, the workers. A worker can open nothing, gets the
// file's bytes from the server, and is not trusted: all that it says is checked.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "budget/admission.h"
#include "format/formats.h"
#include "storage/blob.h"

namespace tensorslice::hdf5 {

class WorkerPool;

// Whether the file has HDF5's signature, at its start or after a user block.
absl::StatusOr<bool> HasSignature(const format::HeaderSource& file);

// It is thread-safe, and must outlive the tensors that it describes.
class Reader {
 public:
  // The processes count against the memory of `admission`, which must not have issued tickets yet.
  explicit Reader(const std::shared_ptr<Admission>& admission);

  // Returns all that the file has, or only the tensor or group of `key` where that takes less
  // time. Only the former has the root's group. `file` reads `blob`. The call blocks, until the
  // thread's StopScope ends.
  absl::StatusOr<format::Contents> Describe(const Blob& blob, const format::HeaderSource& file,
                                            std::optional<std::string_view> key);

  void EndHelpersUnusedSince(absl::Time time);

 private:
  const std::shared_ptr<WorkerPool> workers_;
};

// Returns HDF5's row for the table of formats. `reader` must outlive the table.
format::Format RowFor(Reader& reader);

}  // namespace tensorslice::hdf5
