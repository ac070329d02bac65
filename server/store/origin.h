#pragma once

#include <memory>
#include <optional>
#include <string>

#include "catalog.h"
#include "server/store.h"

namespace tensorslice::server {

// One place that the operator has named, with the names that it holds. It is thread-safe. Its calls
// take whole names, which start with its prefix, and do what those of a Store do.
class Origin {
 public:
  // What all origins share. It must outlive them.
  struct Context {
    const StoreOptions& options;
    const format::FormatTable& formats;
    SharedParts& resources;
  };

  // `where` is a folder, a file, a bucket or a URL. Only a folder `may_take_uploads`.
  static absl::StatusOr<std::unique_ptr<Origin>> Make(const std::string& where, std::string prefix,
                                                      bool may_take_uploads,
                                                      const Context& context);

  virtual ~Origin() = default;

  virtual const Catalog& catalog() const = 0;
  virtual Work work() const = 0;
  virtual bool takes_uploads() const { return false; }

  // Finds a tensor that is about to be read.
  virtual absl::StatusOr<FoundTensor> Find(const std::string& name) = 0;
  virtual std::optional<StoredArray> FindIfBrief(const std::string& /*name*/) {
    return std::nullopt;
  }
  virtual void CloseFilesUnusedSince(absl::Time /*time*/) {}

  virtual absl::StatusOr<std::unique_ptr<Upload>> BeginUpload(std::string_view name,
                                                              const TensorSpec& spec,
                                                              const UploadOptions& options) = 0;
  virtual absl::Status Delete(std::string_view name, std::string_view if_version) = 0;
};

}  // namespace tensorslice::server
