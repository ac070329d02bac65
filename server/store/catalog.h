// Finds the file behind a name. Nothing is scanned ahead of time: a name says which few files could
// hold it, and those are probed on each call, so the cost does not grow with the store and a change
// on disk shows at once.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "open_file.h"
#include "tensorslice/catalog.h"
#include "tree.h"

namespace tensorslice::server {

// A tensor that can be served.
struct FoundTensor {
  std::shared_ptr<const OpenFile> file;
  format::StoredTensor stored;

  TensorInfo Describe(std::string_view name) const {
    return {std::string(name), stored.layout.spec, file->version()};
  }
};

// A file that says it holds a name.
struct Claim {
  std::string path;
  io::FileStatus entry;  // Of the link, if it is one.
  absl::StatusOr<FoundTensor> tensor;
};

struct Findings {
  std::vector<Claim> claims;
  absl::Status obstacle;  // Why some place that might hold the name could not be searched.
  std::string hint;       // About a file that would hold the name, if it had the key.
  absl::Status skipped;   // Why a file that seems to be meant is not served.
};

// Thread-safe.
class Catalog {
 public:
  // Which spellings of a suffix to look for. All of them takes a scan of each directory on the way.
  enum class Spellings : uint8_t { kLowerAndUpper, kAll };

  Catalog(const Tree& tree, OpenFiles& files) : tree_(tree), files_(files) {}

  // The one tensor of that name.
  absl::StatusOr<FoundTensor> Find(std::string_view name) const;

  // Every claim to `name`, which has passed CheckName.
  Findings Search(std::string_view name, Spellings spellings) const;

 private:
  const Tree& tree_;
  OpenFiles& files_;
};

// Whether `entry` of `directory` is something that holds no tensors in a format of ours.
bool IsSkipped(const Tree& tree, const Directory& directory, const DirectoryEntry& entry);

absl::Status CheckVersion(std::string_view name, const OpenFile& file, std::string_view wanted);

}  // namespace tensorslice::server
