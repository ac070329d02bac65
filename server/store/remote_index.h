#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "remote/object_store.h"

namespace tensorslice::server {

// Knows which files a bucket or a web server has, as of a few seconds ago. What it learns, it keeps
// in the cache. It is thread-safe, and its calls may block.
class RemoteIndex {
 public:
  // The files and folders whose paths start with some prefix.
  struct Listed {
    // Returns null if there is no such path.
    const remote::Object* Find(const std::string& path) const;

    std::vector<remote::Object> objects;  // They are in order.
    bool is_complete = true;              // If not, it tells nothing.
    absl::Time asked;
    absl::Time expiry;
  };
  using ListedPointer = std::shared_ptr<const Listed>;

  // The references must outlive it.
  RemoteIndex(const remote::ObjectStore& store, Cache& cache, absl::Duration ttl)
      : store_(store), cache_(cache), ttl_(ttl) {}

  // Lists all of a folder. A listing of one page is never older than `since`.
  absl::StatusOr<ListedPointer> ListFolder(const std::string& folder, absl::Time since) const;

  // Lists the neighbours of `child` in one request, unless something newer than `since` is known.
  // It is incomplete if they are too many, or may not be listed.
  absl::StatusOr<ListedPointer> ListAround(const std::string& folder, const std::string& child,
                                           absl::Time since) const;

  // Asks for all files at once, and returns what each is: null if it is missing.
  std::vector<absl::StatusOr<BlobPointer>> Probe(std::span<const std::string> paths) const;

  // Says that a look-up for a read begins. A file whose changes may not show is then asked for
  // anew.
  void NoteRead() const { last_read_began_ = absl::ToUnixNanos(absl::Now()); }

 private:
  bool Holds(absl::Time asked, absl::Time expiry) const;
  std::string KeyOf(const char* kind, const std::string& path) const;
  absl::StatusOr<Listed> Fetch(const std::string& prefix, int max_requests,
                               const Cache::Reserve& reserve) const;

  const remote::ObjectStore& store_;
  Cache& cache_;
  const absl::Duration ttl_;
  mutable std::atomic<int64_t> last_read_began_ = 0;
};

}  // namespace tensorslice::server
