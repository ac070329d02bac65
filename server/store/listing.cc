#include "listing.h"

#include <algorithm>
#include <map>

#include "server/store.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

// A page ends early once it is about this large, which keeps its message far below 4 MiB.
constexpr size_t kMaxPageBytes = size_t{1} << 20U;
constexpr size_t kItemOverheadBytes = 512;  // Shape, version and framing, at most.

// Gathers the first `limit` names that a query asks for. A token is the last name of its page.
class NameCollector {
 public:
  // For each name, what is already known to be wrong with it.
  using Names = std::map<std::string, absl::Status>;

  NameCollector(const Tree& tree, OpenFiles& files, const ListQuery& query, Skipped skipped,
                size_t limit)
      : tree_(tree),
        files_(files),
        query_(query),
        skipped_(skipped),
        start_(std::max(query.prefix, query.page_token)),
        limit_(limit) {}

  absl::StatusOr<Names> Collect() && {
    TS_ASSIGN_OR_RETURN(const Directory root, tree_.Root());
    TS_RETURN_IF_ERROR(VisitDirectory(root, nullptr));
    return std::move(names_);
  }

 private:
  // A directory on the way down.
  struct Level {
    const Level* parent;
    const Directory& directory;
    io::FileStatus status;
    std::shared_ptr<const DirectoryContents> contents;
    bool names_skipped;
    mutable std::optional<std::set<std::string>> shards;  // Paths. Read when first needed.
  };

  // Where to begin among the names that start with `path`, which do not all come before start_.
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
    // A tensor or a fault matters more than a file of no kind that has the same name.
    const auto is_skip = [](const absl::Status& status) {
      return DetailsOf(status).reason == ErrorReason::kUnsupportedFormat;
    };
    const auto [place, is_new] = names_.emplace(kept, problem);
    if (!is_new && !is_skip(problem) && (place->second.ok() || is_skip(place->second))) {
      place->second = problem;
    }
    if (names_.size() > limit_) names_.erase(std::prev(names_.end()));
  }

  absl::Status VisitDirectory(const Directory& directory, const Level* parent) {
    TS_ASSIGN_OR_RETURN(const io::FileStatus status, directory.file().Stat());
    for (const Level* above = parent; above != nullptr; above = above->parent) {
      if (SameFile(above->status, status)) return absl::OkStatus();  // A cycle of links.
    }
    TS_ASSIGN_OR_RETURN(auto contents, tree_.ContentsOf(directory));
    const bool names_skipped =
        (parent != nullptr ? parent->names_skipped : skipped_ == Skipped::kInclude) &&
        !IsForeignDirectory(directory.path());
    const Level level{parent, directory, status, std::move(contents), names_skipped};

    // A start of "a/b" lies within the entries labelled "a/".
    std::string_view start = StartWithin(directory.path());
    if (const size_t slash = start.find('/'); slash != std::string_view::npos) {
      start = start.substr(0, slash + 1);
    }
    const std::vector<DirectoryEntry>& entries = level.contents->entries;
    for (auto entry =
             std::ranges::lower_bound(entries, start, std::less<>(), &DirectoryEntry::label);
         entry != entries.end(); ++entry) {
      const std::string name = directory.path() + entry->label;
      if (IsPastPage(name)) break;
      if (entry->label.starts_with('.')) continue;
      if (names_skipped && IsSkipped(tree_, directory, *entry)) Add(name, WhySkipped(name));
      if (!entry->kind && !name.ends_with('/')) continue;
      if (!name.ends_with('/') || name.size() > kMaxNameBytes) {
        Add(name);
      } else if (const absl::Status problem =
                     entry->kind ? VisitKeys(level, *entry, name) : VisitChild(level, *entry);
                 !problem.ok()) {
        Add(name, problem);
      }
    }
    return absl::OkStatus();
  }

  absl::Status VisitChild(const Level& level, const DirectoryEntry& entry) {
    TS_ASSIGN_OR_RETURN(const auto child, tree_.Enter(level.directory, entry.file_name));
    return child ? VisitDirectory(*child, &level) : absl::OkStatus();
  }

  absl::Status VisitKeys(const Level& level, const DirectoryEntry& entry, const std::string& path) {
    if (entry.kind == FileKind::kSafetensors && IsShard(level, entry)) return absl::OkStatus();
    TS_ASSIGN_OR_RETURN(const auto file, Open(level, entry.file_name, *entry.kind));
    if (file == nullptr) return absl::OkStatus();
    TS_RETURN_IF_ERROR(file->contents().status());
    if (level.names_skipped && file->contents()->tensors.empty() &&
        file->contents()->shard_of.empty()) {
      return Error(ErrorReason::kUnsupportedFormat, "%s holds no tensors",
                   Quote(file->file().name()));
    }
    AddKeys(path, file->contents()->tensors);
    AddKeys(path, file->contents()->shard_of);
    return absl::OkStatus();
  }

  template <typename Value>
  void AddKeys(const std::string& path, const format::ByKey<Value>& by_key) {
    for (auto item = by_key.lower_bound(StartWithin(path)); item != by_key.end(); ++item) {
      const std::string name = path + item->first.substr(0, kMaxNameBytes);
      if (IsPastPage(name)) break;
      Add(name);
    }
  }

  // Whether an index lists this file's tensors under another name.
  bool IsShard(const Level& level, const DirectoryEntry& entry) {
    const auto is_index = [](const DirectoryEntry& e) { return e.kind == FileKind::kShardIndex; };
    if (std::ranges::any_of(level.contents->Labelled(entry.label), is_index)) return false;
    const std::string path = level.directory.path() + entry.file_name;
    for (const Level* above = &level; above != nullptr; above = above->parent) {
      if (!above->shards) above->shards = ReadShards(*above);
      if (above->shards->contains(path)) return true;
    }
    return false;
  }

  std::set<std::string> ReadShards(const Level& level) {
    std::set<std::string> paths;
    for (const std::string& file_name : level.contents->shard_indexes) {
      if (file_name.starts_with('.')) continue;
      const auto index = Open(level, file_name, FileKind::kShardIndex);
      if (!index.ok() || *index == nullptr || !(*index)->contents().ok()) continue;
      for (const std::string& shard : (*index)->contents()->shards) {
        paths.insert(level.directory.path() + shard);
      }
    }
    return paths;
  }

  // Null if the file has gone.
  absl::StatusOr<std::shared_ptr<const OpenFile>> Open(const Level& level,
                                                       const std::string& file_name,
                                                       FileKind kind) {
    TS_ASSIGN_OR_RETURN(const auto entry, level.directory.Examine(file_name));
    if (!entry) return nullptr;
    return files_.Get(level.directory, file_name, *entry, kind);
  }

  const Tree& tree_;
  OpenFiles& files_;
  const ListQuery& query_;
  Skipped skipped_;
  std::string start_;
  size_t limit_;
  Names names_;
};

}  // namespace

absl::StatusOr<Listing> ListPage(const Tree& tree, OpenFiles& files, const Catalog& catalog,
                                 const ListQuery& query, Skipped skipped) {
  if (query.page_size < 0) {
    return Error(ErrorReason::kMalformedMessage, "the page size %d is negative", query.page_size);
  }
  const size_t page_size =
      query.page_size == 0 ? kMaxPageSize : std::min(query.page_size, kMaxPageSize);
  // One more than fits shows whether there is a next page.
  TS_ASSIGN_OR_RETURN(const NameCollector::Names names,
                      NameCollector(tree, files, query, skipped, page_size + 1).Collect());

  Listing listing;
  size_t count = 0;
  size_t bytes = 0;
  for (const auto& [name, problem] : names) {
    const absl::StatusOr<FoundTensor> found = problem.ok() ? catalog.Find(name) : problem;
    const ErrorReason reason = DetailsOf(found.status()).reason;
    if (reason == ErrorReason::kOutOfResources) return found.status();  // Not the file's fault.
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
