#include "listing.h"

#include <algorithm>
#include <map>

#include "names.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

// A page ends early once it is about this large, which keeps its message far below 4 MiB.
constexpr size_t kMaxPageBytes = size_t{1} << 20U;
constexpr size_t kItemOverheadBytes = 512;  // This covers shape, version and framing.

bool IsSkip(const absl::Status& problem) {
  return DetailsOf(problem).reason == ErrorReason::kUnsupportedFormat;
}

// Gathers the first `limit` names that a query asks for. A token is the last name of its page.
class NameCollector {
 public:
  // It maps each name to what is already known to be wrong with it.
  using Names = std::map<std::string, absl::Status>;

  NameCollector(const Catalog& catalog, const ListQuery& query, size_t limit)
      : catalog_(catalog),
        query_(query),
        start_(std::max(query.prefix, query.page_token)),
        limit_(limit) {}

  absl::StatusOr<Names> Collect(Skipped skipped) && {
    TS_ASSIGN_OR_RETURN(const std::unique_ptr<Folder> root, catalog_.mount().Root());
    TS_RETURN_IF_ERROR(VisitFolder(*root, nullptr, skipped));
    return std::move(names_);
  }

 private:
  // A folder on the way down.
  struct Level {
    const Level* parent;
    const Folder& folder;
    FileId id;
    std::shared_ptr<const FolderContents> contents;
    Skipped skipped;
    mutable std::optional<std::vector<ContentsPointer>> indexes;  // They are read on demand.
  };

  // Returns where to begin among the names that start with `path`, which do not all come before
  // start_.
  std::string_view StartWithin(const std::string& path) const {
    return start_.starts_with(path) ? std::string_view(start_).substr(path.size()) : "";
  }

  // Whether `name`, and so every later one, is of no use.
  bool IsPastPage(const std::string& name) const {
    return name.compare(0, query_.prefix.size(), query_.prefix) > 0 ||
           (names_.size() == limit_ && name > names_.rbegin()->first);
  }

  void Add(const std::string& name, const absl::Status& problem = absl::OkStatus()) {
    // One byte over the limit gets a name refused as well as any more would, and bounds the token.
    const std::string kept = name.substr(0, kMaxNameBytes + 1);
    if (kept <= query_.page_token) return;
    // A tensor or a fault matters more than a skipped file that has the same name.
    absl::Status& known = names_.emplace(kept, problem).first->second;
    if (!IsSkip(problem) && (known.ok() || IsSkip(known))) known = problem;
    if (names_.size() > limit_) names_.erase(std::prev(names_.end()));
  }

  absl::Status VisitFolder(const Folder& folder, const Level* parent, Skipped skipped) {
    TS_ASSIGN_OR_RETURN(const FileId id, folder.Id());
    for (const Level* above = parent; above != nullptr; above = above->parent) {
      if (above->id == id) return absl::OkStatus();  // Links have led in a circle.
    }
    TS_ASSIGN_OR_RETURN(auto contents, folder.List(Folder::Purpose::kListing));
    if (format::IsForeignDirectory(folder.path())) skipped = Skipped::kLeaveOut;
    const Level level{parent, folder, id, std::move(contents), skipped};

    // A start of "a/b" lies within the entries labelled "a/".
    std::string_view start = StartWithin(folder.path());
    if (const size_t slash = start.find('/'); slash != std::string_view::npos)
      start = start.substr(0, slash + 1);
    for (const FolderEntry& entry : level.contents->From(start)) {
      const std::string name = folder.path() + entry.label;
      if (IsPastPage(name)) break;
      if (entry.label.starts_with('.')) continue;
      if (skipped == Skipped::kInclude && folder.IsSkipped(entry))
        Add(name, format::WhyNotRead(name));
      if (entry.format == nullptr && !name.ends_with('/')) continue;
      if (!name.ends_with('/') || name.size() > kMaxNameBytes) {
        Add(name);
        continue;
      }
      const absl::Status problem =
          entry.format != nullptr ? VisitKeys(level, entry, name) : VisitChild(level, entry);
      if (!problem.ok()) Add(name, problem);
    }
    return absl::OkStatus();
  }

  absl::Status VisitChild(const Level& level, const FolderEntry& entry) {
    TS_ASSIGN_OR_RETURN(const auto child, level.folder.Enter(entry.file_name));
    return child ? VisitFolder(*child, &level, level.skipped) : absl::OkStatus();
  }

  absl::Status VisitKeys(const Level& level, const FolderEntry& entry, const std::string& path) {
    if (entry.format->shard_suffix.empty() && IsShard(level, entry)) return absl::OkStatus();
    TS_ASSIGN_OR_RETURN(const ContentsPointer contents, Read(level, entry));
    if (contents == nullptr) return absl::OkStatus();
    if (level.skipped == Skipped::kInclude && contents->From().empty()) {
      return Error(ErrorReason::kUnsupportedFormat, "%s holds no tensors",
                   Quote(level.folder.path() + entry.file_name));
    }
    for (const format::Contents::Entry& item : contents->From(StartWithin(path))) {
      const std::string name = std::string(path).append(item.key().substr(0, kMaxNameBytes));
      if (IsPastPage(name)) break;
      Add(name);
    }
    return absl::OkStatus();
  }

  // Whether an index lists this file's tensors under another name.
  bool IsShard(const Level& level, const FolderEntry& entry) {
    if (std::ranges::count(level.contents->indexes, entry.label, &FolderEntry::label) > 0)
      return false;
    for (const Level* above = &level; above != nullptr; above = above->parent) {
      if (!above->indexes) above->indexes = ReadIndexes(*above);
      const std::string path =
          level.folder.path().substr(above->folder.path().size()) + entry.file_name;
      for (const ContentsPointer& index : *above->indexes) {
        if (index->shards().contains(path)) return true;
      }
    }
    return false;
  }

  std::vector<ContentsPointer> ReadIndexes(const Level& level) {
    std::vector<ContentsPointer> indexes;
    for (const FolderEntry& entry : level.contents->indexes) {
      if (entry.label.starts_with('.')) continue;
      if (ContentsPointer index = Read(level, entry).value_or(nullptr))
        indexes.push_back(std::move(index));
    }
    return indexes;
  }

  // Returns null if the file has gone.
  absl::StatusOr<ContentsPointer> Read(const Level& level, const FolderEntry& entry) {
    TS_ASSIGN_OR_RETURN(const auto file, level.folder.Open(entry.file_name));
    if (!file) return nullptr;
    TS_ASSIGN_OR_RETURN(ParsedFile parsed, catalog_.Parse(file->blob, *entry.format));
    return std::move(parsed.contents);
  }

  const Catalog& catalog_;
  const ListQuery& query_;
  const std::string start_;
  const size_t limit_;
  Names names_;
};

}  // namespace

absl::StatusOr<Listing> ListPage(const Catalog& catalog, const ListQuery& query, Skipped skipped) {
  if (query.page_size < 0) {
    return Error(ErrorReason::kMalformedMessage, "the page size %d is negative", query.page_size);
  }
  const size_t page_size =
      query.page_size == 0 ? kMaxPageSize : std::min(query.page_size, kMaxPageSize);
  // One more than fits shows whether there is a next page.
  TS_ASSIGN_OR_RETURN(const NameCollector::Names names,
                      NameCollector(catalog, query, page_size + 1).Collect(skipped));

  Listing listing;
  size_t count = 0;
  size_t bytes = 0;
  for (const auto& [name, problem] : names) {
    const absl::StatusOr<FoundTensor> found = problem.ok() ? catalog.Find(name) : problem;
    const ErrorReason reason = DetailsOf(found.status()).reason;
    // These are not the file's fault.
    if (reason == ErrorReason::kOutOfResources || reason == ErrorReason::kOverloaded)
      return found.status();
    if (found.ok()) {
      listing.tensors.push_back(found->Describe(name));
    } else if (reason != ErrorReason::kNotFound) {
      listing.problems.push_back(
          {CheckName(name).ok() ? name : Escape(name, kMaxNameBytes), found.status()});
    }
    bytes += name.size() + found.status().message().size() + kItemOverheadBytes;
    if (++count == page_size || bytes >= kMaxPageBytes) {
      if (count < names.size()) listing.next_page_token = name;
      break;
    }
  }
  return listing;
}

}  // namespace tensorslice::server
