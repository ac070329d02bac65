#pragma once

#include <memory>
#include <string>
#include <utility>

#include "mount.h"

namespace tensorslice::server {

// Shows one file, or one Zarr store, of the folder at the root of another mount.
class OneEntryMount final : public Mount {
 public:
  // The references must outlive it.
  OneEntryMount(Mount& whole, std::string name, const format::FormatTable& formats)
      : whole_(whole), name_(std::move(name)), formats_(formats) {}

  absl::StatusOr<std::unique_ptr<Folder>> Root() override;

 private:
  class Top;

  Mount& whole_;
  const std::string name_;
  const format::FormatTable& formats_;
};

}  // namespace tensorslice::server
