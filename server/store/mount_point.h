#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/store.h"

namespace tensorslice::server {

// One place that the operator has named, with the names that it holds.
struct MountPoint {
  // What all mount points of a store share. It must outlive them.
  struct Shared {
    const StoreOptions& options;
    const format::FormatTable& formats;
    Caches& caches;
    remote::RequestCounts& remote_counts;
  };

  // `where` is a folder, a file, a bucket or a URL. Only a folder gets `uploads`, if it
  // `may_write`.
  static absl::StatusOr<std::unique_ptr<MountPoint>> Make(const std::string& where,
                                                          std::string prefix, bool may_write,
                                                          const Shared& shared);

  MountPoint(std::unique_ptr<Mount> place, std::string prefix, const Shared& shared)
      : mount(std::move(place)),
        catalog(*mount, shared.formats, shared.caches, std::move(prefix)) {}

  Work work() const { return mount->is_far() ? Work::kFetch : Work::kRead; }

  const std::unique_ptr<Mount> mount;
  const Catalog catalog;
  std::optional<Uploads> uploads;
};

}  // namespace tensorslice::server
