#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "budget/lru_cache.h"
#include "catalog.h"
#include "io/file.h"

namespace tensorslice::server {

// Remembers where names in a local directory have led. A search is sure to end in the same place
// while all the folders and files that it visited are unchanged, and finding that out takes one
// system call for each. It is thread-safe.
class RecentNames {
 public:
  // `root` is absolute.
  explicit RecentNames(const std::filesystem::path& root) : root_((root / "").native()) {}

  // `found` is what a search that began at `start` has returned.
  void Remember(const std::string& name, const FoundTensor& found, absl::Time start);

  // Returns no value unless the name's file is open and warm, so it is unlikely to block.
  std::optional<StoredArray> Find(const std::string& name);

  void ForgetUnusedSince(absl::Time time) { entries_.DropUnusedSince(time); }

 private:
  struct Entry {
    std::weak_ptr<const Blob> blob;
    StoredArray array;  // It has neither the blob nor the labels, which would keep much alive.
    std::vector<std::pair<std::string, io::FileStatus>> visited;
  };

  const std::string root_;
  LruCache<Entry> entries_{4096};
};

}  // namespace tensorslice::server
