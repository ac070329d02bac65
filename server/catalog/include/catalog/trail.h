#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "io/file.h"
#include "storage/blob.h"

namespace tensorslice::server {

// The folders and files of a local disk that a look-up has visited. The look-up is sure to end in
// the same place while they are all unchanged, and finding that out takes one system call for each.
class Trail {
 public:
  // A look-up that began at `start` has found `file`, by way of the paths `visited` from `root`, a
  // mount's local_path. Returns no value if the root is empty, or a change might not show.
  static std::optional<Trail> Of(const std::string& root, std::span<const std::string> visited,
                                 const Blob& file, absl::Time start);

  // What `checked` shares with this trail is taken to hold. It may be null.
  bool Holds(const Trail* checked = nullptr) const;

  int64_t MemoryBytes() const;

 private:
  std::vector<std::pair<std::string, io::FileStatus>> visited_;
};

}  // namespace tensorslice::server
