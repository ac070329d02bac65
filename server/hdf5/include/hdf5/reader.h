// Asks libhdf5 where a file's data lies, and nothing else. The library crashes or hangs on some
// damaged files, so it runs in helper processes. Those can open nothing, get the file's bytes from
// here, and are not trusted: all that they say is checked.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "format/contents.h"
#include "hdf5/chunk_place.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::hdf5 {

class HelperProcess;

// Whether the file has HDF5's signature, at its start or after a user block.
absl::StatusOr<bool> HasSignature(const format::HeaderSource& file);

// It is thread-safe, and its calls block. Files that share a `fingerprint` have the same bytes.
class Reader {
 public:
  explicit Reader(std::shared_ptr<Admission> admission);
  ~Reader();

  // Returns at least the tensor or group that has `key`, if the file has one. Without a key, it
  // returns all. `file` reads `blob`.
  absl::StatusOr<format::Contents> Describe(const Blob& blob, const format::HeaderSource& file,
                                            std::optional<std::string_view> key);

  // Returns a place within `file` for each of `count` chunks of `dataset`, which a Chunking names.
  // `corners` has the coordinates of each one's first element.
  absl::StatusOr<std::vector<ChunkPlace>> Locate(const std::string& fingerprint,
                                                 const format::HeaderSource& file, uint64_t dataset,
                                                 std::span<const int64_t> corners, int64_t count);

  void EndHelpersUnusedSince(absl::Time time);

 private:
  struct Idle {
    std::unique_ptr<HelperProcess> helper;
    std::string fingerprint;  // This is of the file that it has open.
    absl::Time since;
  };

  // Lends a helper that has the file open. After any failure it is ended.
  absl::Status WithHelper(const std::string& fingerprint, const format::HeaderSource& file,
                          absl::FunctionRef<absl::Status(HelperProcess&)> use);

  // Returns one that has that file open, or else one that may be given another, or else none.
  Idle TakeIdle(const std::string& fingerprint);

  const std::shared_ptr<Admission> admission_;
  Mutex mutex_;
  std::list<Idle> idle_ ABSL_GUARDED_BY(mutex_);  // The least recently used comes first.
};

}  // namespace tensorslice::hdf5
