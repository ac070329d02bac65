#pragma once

#include <memory>

#include "mount.h"
#include "remote_index.h"
#include "server/store.h"
#include "shared_parts.h"

namespace tensorslice::server {

// A bucket, or what lies below a URL, as a mount. A bucket's files are found by listing. Where that
// cannot be done, all the files that could hold a name are asked for.
class RemoteMount final : public Mount {
 public:
  // The references must outlive it.
  RemoteMount(std::unique_ptr<remote::ObjectStore> store, const format::FormatTable& formats,
              SharedParts& resources, const StoreOptions& options)
      : store_(std::move(store)),
        formats_(formats),
        cache_(resources.caches.headers),
        index_(*store_, cache_, options.remote.lookup_ttl),
        is_immutable_(options.immutable) {}

  absl::StatusOr<std::unique_ptr<Folder>> Root() override;

  const RemoteIndex& index() const { return index_; }

 private:
  class ArrayObjects;
  class RemoteFolder;

  const std::unique_ptr<remote::ObjectStore> store_;
  const format::FormatTable& formats_;
  Cache& cache_;
  const RemoteIndex index_;
  const bool is_immutable_;
};

}  // namespace tensorslice::server
