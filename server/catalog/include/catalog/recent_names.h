#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>

#include "budget/lru_cache.h"
#include "catalog/trail.h"
#include "mounts/mount.h"
#include "reader/source.h"

namespace tensorslice::server {

// Remembers where names on a local disk have led, while their files are open. It is thread-safe.
class RecentNames {
 public:
  // The mount must outlive this object. If its local_path is empty, nothing is remembered.
  explicit RecentNames(Mount& mount) : mount_(mount), root_(mount.local_path()) {}

  const std::string& root() const { return root_; }

  // A look-up that began at `start` has found `array`, by way of the paths `visited`.
  void Remember(const std::string& name, const StoredArray& array,
                std::span<const std::string> visited, absl::Time start);

  // Returns no value unless the name's file is open and warm, so this is unlikely to block. Unless
  // it is null, `last` keeps what one name of a batch has checked, so that the next need not.
  std::optional<StoredArray> Find(const std::string& name, std::shared_ptr<const void>* last);

  void ForgetUnusedSince(absl::Time time) { names_.DropUnusedSince(time); }

 private:
  struct Remembered {
    std::weak_ptr<const Blob> file;
    std::weak_ptr<const format::Labels> labels;
    bool has_labels;
    StoredArray array;  // Without the file and the labels, which would keep much alive.
    Trail trail;
  };

  Mount& mount_;
  const std::string root_;
  LruCache<Remembered> names_{4096};
};

}  // namespace tensorslice::server
