// Finds the file behind a name. Nothing is scanned ahead of time: a name says which few files could
// hold it, and those are probed on each call, so the cost does not grow with the store and a change
// on disk shows at once.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "mount.h"
#include "server/cache.h"
#include "tensorslice/catalog.h"

namespace tensorslice::server {

using ContentsPointer = std::shared_ptr<const format::Contents>;

// A file whose header is sound.
struct ParsedFile {
  BlobPointer blob;
  ContentsPointer contents;

  bool is_upload() const { return !contents->upload_id().empty(); }
  const std::string& version() const {
    return is_upload() ? contents->upload_id() : blob->description().version;
  }
};

// A tensor that can be served.
struct FoundTensor {
  ParsedFile file;
  format::StoredTensor stored;
  std::vector<std::string> visited;  // Catalog::Find sets it, as in a SearchResult.

  TensorInfo Describe(std::string_view name) const {
    return {std::string(name), stored.layout.spec, file.version()};
  }
};

// A file that says that it holds a name.
struct Claim {
  std::string path;
  absl::StatusOr<FoundTensor> tensor;
};

struct SearchResult {
  std::vector<Claim> claims;
  std::vector<std::string> visited;  // The outcome depends on these folders and files alone.
  absl::Status obstacle;  // It says why some place that might hold the name could not be searched.
  std::string hint;       // It names a file that would hold the name, if it had the key.
  absl::Status skipped;   // It says why a file that seems to be meant is not served.
};

// It is thread-safe, and its calls may block.
class Catalog {
 public:
  // Both must outlive it.
  Catalog(Mount& mount, Cache& cache) : mount_(mount), cache_(cache) {}

  Mount& mount() const { return mount_; }

  // Returns the one tensor of that name.
  absl::StatusOr<FoundTensor> Find(std::string_view name) const;

  // Finds the claims to `name`, which has passed CheckName, of files whose suffixes are all in
  // lower or all in upper case. Other spellings take a listing of each folder on the way.
  SearchResult Search(std::string_view name, bool in_any_spelling = false) const;

  // Parses the header once, however many callers ask, and keeps it in the cache.
  absl::StatusOr<ParsedFile> Parse(const absl::StatusOr<BlobPointer>& blob,
                                   const format::Format& format) const;
  void Forget(const std::string& path, const format::Format& format) const;

 private:
  Mount& mount_;
  Cache& cache_;
};

// Fails unless `wanted` is empty or the file's version.
absl::Status CheckVersion(std::string_view name, const ParsedFile& file, std::string_view wanted);

}  // namespace tensorslice::server
