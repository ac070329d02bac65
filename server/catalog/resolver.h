#pragma once

#include <span>
#include <string>
#include <vector>

#include "catalog/catalog.h"
#include "catalog/entries.h"
#include "reader/text_length.h"
#include "tensorslice/error.h"

namespace tensorslice::server {

// Whether the error only says that a file or a tensor is in no format of ours.
inline bool IsSkip(const absl::Status& error) {
  return DetailsOf(error).reason == ErrorReason::kUnsupportedFormat;
}

inline absl::Status ErrorOfOpening(const absl::StatusOr<std::optional<Folder::File>>& file) {
  return file.ok() && *file ? (*file)->blob.status() : file.status();
}

// Whether a header does not say all about the tensor, so that only a look-up can describe it.
inline bool NeedsCompleting(const format::StoredTensor& tensor) {
  return HasVariableText(tensor) || tensor.virtual_layout != nullptr;
}

// The entries of a folder's children, hidden ones included.
struct FolderEntries {
  // Return the entries that have this label, and those whose labels do not come before it.
  std::span<const Entry> With(std::string_view label) const;
  std::span<const Entry> From(std::string_view label) const;

  Children children;
  std::vector<Entry> all;      // By label, and then in the order of an EntryGuesser.
  std::vector<Entry> indexes;  // Those of `all` whose formats have shards.
};
using EntriesPointer = std::shared_ptr<const FolderEntries>;

// A key of one file, which may be that of a tensor, of a group or of nothing.
struct KeyInFile {
  const format::Contents::Entry* item() const { return file.contents->Find(key); }
  const format::Labels* group() const { return file.contents->LabelsOfGroup(key); }

  format::ParsedFile file;
  std::string folder;  // The path of the folder that has the file.
  std::string key;
  std::vector<BlobPointer> via = {};  // The files whose links have led here.
};

// Turns entries into arrays, groups and folders, for look-ups and listings alike. A file is parsed
// once, however many callers ask, and the outcome cached. Its calls may block.
class Resolver {
 public:
  // `visited` gets the path of each file that is opened. Without that, a resolver is thread-safe.
  explicit Resolver(const Catalog& catalog, std::vector<std::string>* visited = nullptr,
                    Mount::Purpose purpose = Mount::Purpose::kDescribe)
      : catalog_(catalog), visited_(visited), purpose_(purpose) {}

  absl::StatusOr<EntriesPointer> EntriesOf(const Folder& folder, const Children& children) const;

  // Returns why an entry of the kind kUnserved is not served, or OK if it turns out to be a folder.
  static absl::Status WhyUnserved(const Folder& folder, const Entry& entry);

  // Tells whether an entry that may be a link leads to a folder. Fails if it leads nowhere.
  static absl::StatusOr<bool> LeadsToFolder(const Folder& folder, const Entry& entry);

  absl::StatusOr<std::optional<Folder::File>> Open(const Folder& folder,
                                                   const std::string& name) const;

  // Returns all of the file's contents, or at least what the query asks for.
  absl::StatusOr<format::ParsedFile> Parse(const Folder::File& file, const format::Format& format,
                                           format::KeyQuery query = {}) const;

  // Opens and parses a file. Returns no value if the file is missing.
  absl::StatusOr<std::optional<format::ParsedFile>> Read(const Folder& folder,
                                                         const std::string& name,
                                                         const format::Format& format) const;

  // Returns the tensor that `item` of the entry's file stands for, which may lie in a shard or in a
  // file of data. `precedence` is lowered if the shard is gone.
  absl::StatusOr<FoundTensor> TensorOf(const Folder& folder, const Entry& entry,
                                       const format::ParsedFile& file,
                                       const format::Contents::Entry& item,
                                       Precedence& precedence) const;

  // Returns where the key leads, once no link is on its way. Fails if a link leaves the mount, or
  // leads nowhere or in a circle.
  absl::StatusOr<KeyInFile> FollowLinks(KeyInFile start) const;

  // Returns the tensor that a link in the file `holder` leads to, or no value if the
  // file or the key that it names is missing.
  absl::StatusOr<std::optional<FoundTensor>> TensorLinkedFrom(const BlobPointer& holder,
                                                              format::Link link) const;

  // Returns the file that a link in `holder` names, or null if that is missing.
  absl::StatusOr<BlobPointer> FileLinkedFrom(const Blob& holder, const std::string& file) const;

  // Returns the tensor of a place that FollowLinks gave, which must have an item.
  static absl::StatusOr<FoundTensor> TensorAt(const KeyInFile& place);

  // Returns the folder that an entry stands for, or null if that is missing.
  absl::StatusOr<FolderPointer> Enter(const Folder& folder, const Entry& entry) const;

  // Each returns no value unless some format takes the folder for an array, or for a group. An
  // array of structures comes whole.
  absl::StatusOr<std::optional<FoundTensor>> ReadArray(const Folder& folder) const;
  absl::StatusOr<std::optional<format::Labels>> ReadGroup(const Folder& folder) const;

  // Returns no value unless the folder has an index, whose keys are named below the folder.
  absl::StatusOr<std::optional<format::ParsedFile>> ReadIndex(const Folder& folder) const;

  // Returns the paths below a folder that cannot be listed, as groups, if its metadata has them.
  absl::StatusOr<format::ContentsPointer> ReadMembers(const Folder& folder) const;

  // Returns the format of which the folder has a marker, or null.
  static const format::FolderFormat* FormatOf(const Folder& folder);

  // Fails if a folder that is named like a store of `format` is none.
  static absl::Status CheckStore(const Folder& folder, const format::FolderFormat& format);

  // Returns the key under which the cache has a file's whole contents.
  std::string CacheKeyOf(const std::string& path, const format::Format& format) const;

 private:
  absl::StatusOr<std::optional<Folder::File>> OpenBelow(const Folder& folder,
                                                        const std::string& path) const;
  absl::StatusOr<FolderPointer> EnterArchive(const Folder& folder, const Entry& entry) const;
  absl::StatusOr<FolderPointer> EnterMainRevision(const Folder& repository) const;
  absl::StatusOr<KeyInFile> FollowLinks(KeyInFile place, int& links_left) const;

  // Returns no value if the link's file is missing.
  absl::StatusOr<std::optional<KeyInFile>> OpenTarget(const KeyInFile& holder,
                                                      const format::Link& link) const;
  Cache& cache() const { return catalog_.caches().headers; }

  const Catalog& catalog_;
  std::vector<std::string>* const visited_;
  const Mount::Purpose purpose_;
};

}  // namespace tensorslice::server
