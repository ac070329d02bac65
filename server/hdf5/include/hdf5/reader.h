// Asks libhdf5 where a file's data lies, and for the elements that only it can convert. The library
// crashes or hangs on some damaged files, so it runs in other processes, the workers. A worker can
// open nothing, gets the file's bytes from the server, and is not trusted: all that it says is
// checked.
#pragma once

#include <memory>

#include "absl/time/time.h"
#include "budget/admission.h"
#include "format/formats.h"

namespace tensorslice::hdf5 {

class WorkerPool;

// Thread-safe. Must outlive its row, and the tensors that the row describes.
class Reader {
 public:
  // The processes count against the memory of `admission`, which must not have issued tickets yet.
  Reader(const std::shared_ptr<Admission>& admission, int cores);

  // Returns HDF5's row for the table of formats. The row reads all that a file has, or only one key
  // where that takes less time, and only the former has the root's group. Reading blocks, until the
  // thread's StopScope ends.
  format::Format Row() const;

  void EndHelpersUnusedSince(absl::Time time);

 private:
  const std::shared_ptr<WorkerPool> workers_;
};

}  // namespace tensorslice::hdf5
