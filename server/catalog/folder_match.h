#pragma once

#include <map>
#include <string>
#include <vector>

#include "catalog/catalog.h"
#include "catalog/entries.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::server {

// Gathers the names within one folder that match one part of a glob. Most are taken from the
// folder's entries, unopened. The others come from a listing. Thread-safe.
class FolderMatch {
 public:
  // `query` must outlive this object.
  explicit FolderMatch(const MatchQuery& query) : query_(query) {}

  bool Matches(const Entry& entry) const;

  // Takes an entry that matches. Returns true if only a visit can tell whether it has the name.
  absl::StatusOr<bool> Take(const Folder& folder, const Entry& entry);

  // Takes a tensor, a folder or a problem of a shallow listing, if it matches.
  void TakeListed(std::string name);

  bool is_full() const;

  // Returns each name once.
  std::vector<std::string> Finish() &&;

 private:
  bool MatchesText(const std::string& text) const;

  const MatchQuery& query_;
  mutable Mutex mutex_;
  std::vector<std::string> names_ ABSL_GUARDED_BY(mutex_);

  // For the labels of the entries that are being visited, the names that have matched.
  std::map<std::string, std::string> visited_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice::server
