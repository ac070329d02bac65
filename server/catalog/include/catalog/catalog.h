// The names of one mount. Nothing is scanned ahead of time: a name says which few files could hold
// it, and those are opened on each call, so the cost does not grow with the mount and a change on
// disk shows at once. docs/store.md has the rules.
//
// entries.h says which names a file or folder can have, and resolver.h opens such an entry. A
// look-up guesses the entries for one name, and a listing takes them in order.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "catalog/names.h"
#include "catalog/recent_names.h"
#include "format/formats.h"
#include "mounts/mount.h"
#include "storage/caches.h"
#include "tensorslice/catalog.h"
#include "tensorslice/internal/workers.h"

namespace tensorslice::server {

// Whether the error lies in a file, and not in the server or a network.
inline bool IsLasting(const absl::Status& error) {
  return !error.ok() && !IsPassing(error) && !absl::IsCancelled(error) &&
         !absl::IsResourceExhausted(error);
}

// Whether a listing reports the files that are in no format of ours.
enum class Skipped : uint8_t { kLeaveOut, kInclude };

// Whether a description has the attributes only if they are small.
enum class Attributes : uint8_t { kSmall, kAll };

// A tensor that can be served.
struct FoundTensor {
  TensorInfo Describe(std::string_view name, Attributes attributes = Attributes::kSmall) const;

  absl::StatusOr<FoundTensor> FieldOf(const format::Field& field) const;

  // Fails unless `wanted` is empty or the tensor's version.
  absl::Status CheckVersion(std::string_view name, std::string_view wanted) const;

  // Returns a tensor of the same file, in the group that is so many levels above this tensor's key,
  // unless that takes a look-up.
  std::optional<FoundTensor> NeighbourAtHand(int levels_up, const std::string& leaf) const;

  // Whether this tensor is one of a file's keys, and the file is known to have no such neighbour.
  bool LacksNeighbour(int levels_up, const std::string& leaf) const;

  StoredArray array;
  bool is_upload = false;
  std::weak_ptr<const format::Contents> contents = {};  // Of its file, unless a link has led there.
  std::string_view key = {};                            // Valid only while those live.

  // Only for a join of names: the tensor whose neighbours are its coordinates, but for those along
  // these dimensions.
  std::string first_member = {};
  std::vector<std::string> joined_dimensions = {};
};

// What one part of a glob asks of a folder, a group or a file.
struct MatchQuery {
  std::string folder;   // Empty, or ends in '/'.
  std::string pattern;  // For a name within it, or for the whole name of a file.
  bool only_plain_folders = false;
  size_t limit = 0;  // The search may stop once it has more.
};

struct Matches {
  std::vector<std::string> names;
  absl::Status fault;  // Why something that may be meant could not be searched, or is not served.
};

// A file or folder that says that it holds a name.
struct Claim {
  std::string path;
  absl::StatusOr<FoundTensor> tensor;
};

// It is thread-safe, and its calls may block. Every name that they take or give starts with the
// catalog's prefix.
class Catalog {
 public:
  // The references must outlive the catalog. `prefix` is empty or ends in '/'.
  Catalog(Mount& mount, const format::FormatTable& formats, Caches& caches, std::string prefix)
      : mount_(mount),
        formats_(formats),
        caches_(caches),
        prefix_(std::move(prefix)),
        recent_names_(mount) {}

  Mount& mount() const { return mount_; }
  const format::FormatTable& formats() const { return formats_; }
  Caches& caches() const { return caches_; }
  const std::string& prefix() const { return prefix_; }

  // Has the names that Find has been asked for in order to read them.
  RecentNames& recent_names() const { return recent_names_; }

  // Returns the one tensor of that name. The version that the caller expects may spare some work.
  absl::StatusOr<FoundTensor> Find(const std::string& name,
                                   Mount::Purpose purpose = Mount::Purpose::kDescribe,
                                   std::string_view expected_version = "") const;

  // Does what Find does in order to read, by way of the recent names. Fails unless `version` is
  // empty or the tensor's.
  absl::StatusOr<StoredArray> FindToRead(const std::string& name, std::string_view version) const;

  // Does what Find does for a tensor that keeps no descriptor, if it can do without, as one of very
  // many must. Fails unless `version` is empty or the tensor's. If the name is missing only as a
  // glob's may be, with no damaged or unreadable file in its place, returns no value if `may_lack`.
  absl::StatusOr<std::optional<FoundTensor>> FindClosed(const std::string& name,
                                                        std::string_view version,
                                                        bool may_lack = false) const;

  // Returns the names that match, in any order, of tensors, groups and folders alike. A file whose
  // extension tells its format is not opened, so it may hold nothing, or be damaged.
  absl::StatusOr<Matches> Match(const MatchQuery& query, const Workers& waiters) const;

  // Returns the labels of the group, or of the file, that has this name. Its attributes have a
  // value.
  absl::StatusOr<format::Labels> LabelsOfGroup(std::string name) const;

  // Returns the claims that stand in an upload's way: those of the first rank.
  // Fails only for want of memory.
  absl::StatusOr<std::vector<Claim>> ClaimsAgainstUpload(const std::string& name) const;

  // Returns one page. It visits only the folders and files whose names could be on the page, and
  // never the chunks of an array. Across a network, `waiters` share the round trips.
  absl::StatusOr<Listing> List(const ListQuery& query, Skipped skipped,
                               const Workers& waiters) const;

  // Drops the cached header of the upload at `path`.
  void ForgetUpload(const std::string& path) const;

 private:
  absl::StatusOr<FoundTensor> FindOnce(const std::string& name, Mount::Purpose purpose,
                                       std::string_view expected_version) const;
  absl::StatusOr<std::optional<FoundTensor>> FindClosedOnce(const std::string& name,
                                                            std::string_view version,
                                                            bool may_lack) const;
  absl::StatusOr<Listing> ListOnce(const ListQuery& query, Skipped skipped,
                                   const Workers& waiters) const;

  Mount& mount_;
  const format::FormatTable& formats_;
  Caches& caches_;
  const std::string prefix_;
  mutable RecentNames recent_names_;
};

}  // namespace tensorslice::server
