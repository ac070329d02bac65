#pragma once

#include <map>
#include <set>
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

  bool Wants(const Entry& entry) const;

  // Takes an entry that matches, in the order of the labels. Returns true if only a visit can tell
  // whether it has the name.
  bool Take(const Folder& folder, const Entry& entry);

  // Takes a tensor, a folder or a problem of a shallow listing, if it matches.
  void TakeListed(std::string name, const absl::Status& problem);

  bool is_full() const;

  // Returns each name once.
  Matches Finish() &&;

 private:
  // A file that is served only if its first bytes say so.
  struct Doubtful {
    std::string file_name;
    std::string name;  // As it has matched.
  };

  bool MatchesText(const std::string& text) const;

  // Fails on a file that is not served, but is numbered like those that are, and has none of them
  // at its start: "d5.cdf" or "d5.cdf.gz" beside "d4.cdf", but not "d4.cdf.md5".
  absl::Status CheckUnserved() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const MatchQuery& query_;
  mutable Mutex mutex_;
  Matches matches_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> served_files_ ABSL_GUARDED_BY(mutex_);
  std::multimap<std::string, Doubtful> doubtful_ ABSL_GUARDED_BY(mutex_);  // By label.
};

}  // namespace tensorslice::server
