#include "server/store.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "catalog/pages.h"
#include "hdf5/reader.h"
#include "mount_point.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr absl::Duration kExtraPatienceWithHelpers = absl::Seconds(57);

// Returns a page token that follows all names that start with `prefix`.
std::string TokenAfter(const std::string& prefix) { return prefix + '\xff'; }

bool IsOnePlainPart(const std::string& name) {
  return CheckUploadName(name).ok() && name.find('/') == std::string::npos;
}

// A token is sent to whichever host the operator names, so that must be one.
absl::Status CheckOneHost(const StoreOptions& options) {
  std::vector<std::string> places = {options.directory};
  for (const NamedMount& mount : options.mounts) places.push_back(mount.where);
  std::string host;
  for (const std::string& place : places) {
    if (!remote::Location::IsUrl(place)) continue;
    TS_ASSIGN_OR_RETURN(const remote::Location location, remote::Location::Parse(place));
    if (!location.bucket.empty()) continue;
    if (!host.empty() && host != location.shown_origin) {
      return Error(ErrorReason::kInvalidName, "--url-token-file would go to both %s and %s",
                   Quote(host), Quote(location.shown_origin));
    }
    host = location.shown_origin;
  }
  return absl::OkStatus();
}

std::vector<format::Format> AddedRows(std::vector<format::Format> declared, hdf5::Reader& hdf5) {
  declared.push_back(hdf5.Row());
  return declared;
}

// A named mount hides whatever the root has under its name.
class MountedStore final : public Store {
 public:
  MountedStore(StoreOptions options, const std::shared_ptr<Admission>& admission)
      : options_(std::move(options)),
        caches_(admission, options_.cache_bytes.value_or(admission->limits().memory_bytes / 4)),
        hdf5_(admission, options_.cores),
        formats_(AddedRows(options_.declared_formats, hdf5_)) {}

  absl::Status MountAll() {
    if (!options_.remote.token_file.empty()) TS_RETURN_IF_ERROR(CheckOneHost(options_));
    const MountPoint::Shared shared{options_, formats_, caches_, remote_counts_};
    TS_ASSIGN_OR_RETURN(root_, MountPoint::Make(options_.directory, "", options_.writable, shared));
    bool wants_folder = options_.writable && !root_->uploads;
    for (const auto& [name, where] : options_.mounts) {
      if (!IsOnePlainPart(name) || mounts_.contains(name + '/')) {
        return Error(ErrorReason::kInvalidName,
                     "%s cannot be a mount's name: that is one plain part of a path, used once",
                     Quote(name));
      }
      auto point = MountPoint::Make(where, name + '/', wants_folder, shared);
      if (!point.ok()) return WithContext(point.status(), "the mount " + Quote(name));
      wants_folder &= !(*point)->uploads;
      mounts_[name + '/'] = *std::move(point);
    }
    if (!wants_folder) return absl::OkStatus();
    return Error(ErrorReason::kReadOnly,
                 "--writable needs a folder, as --data or as --mount NAME=DIR");
  }

  absl::Status DeclareJoins() {
    std::set<std::string> names;
    for (const NamedJoin& join : options_.joins) {
      if (!IsOnePlainPart(join.name) || mounts_.contains(join.name + '/') ||
          !names.insert(join.name).second) {
        return Error(ErrorReason::kInvalidName,
                     "%s cannot be a join's name: that is one plain part of a path, used once",
                     Quote(join.name));
      }
      const std::string& glob = join.definition.name;
      if (std::ranges::count(options_.joins, glob.substr(0, glob.find('/')), &NamedJoin::name) > 0)
        return Error(ErrorReason::kInvalidName,
                     "the members of the join %s would be hidden by a join's name",
                     Quote(join.name));
    }
    Catalogs catalogs{
        [this](std::string_view name) -> const Catalog& { return PointOf(name).catalog; }};
    for (const NamedMount& mount : options_.mounts) catalogs.mount_names.push_back(mount.name);
    joins_.emplace(std::move(catalogs), options_.joins, caches_);
    return absl::OkStatus();
  }

  Work WorkToOpen(const Stored& tensor) const override {
    const Concat* join = joins_->DefinitionOf(tensor);
    return join != nullptr ? WorkBelow(Joins::PrefixOfMembers(*join)) : PointOf(tensor.name).work();
  }

  Work WorkToList(std::string_view prefix) const override {
    Work work = WorkBelow(prefix);
    for (const Concat* join : joins_->DeclaredAround(prefix))
      work = std::max(work, WorkBelow(Joins::PrefixOfMembers(*join)));
    return work;
  }

  absl::StatusOr<SourcePointer> Open(const Stored& tensor, const Workers& waiters) override {
    const absl::Time now = absl::Now();
    if (joins_->DefinitionOf(tensor) != nullptr) {
      TS_ASSIGN_OR_RETURN(FoundTensor found, joins_->Find(tensor, waiters));
      return Source::Open(std::move(found.array), now, &caches_);
    }
    TS_ASSIGN_OR_RETURN(StoredArray array,
                        PointOf(tensor.name).catalog.FindToRead(tensor.name, tensor.version));
    return Source::Open(std::move(array), now, &caches_);
  }

  absl::StatusOr<SourcePointer> OpenWithoutDescriptor(const Stored& tensor) override {
    const absl::Time now = absl::Now();
    auto found = joins_->FindMember(tensor, /*may_lack=*/false);
    if (!found.ok()) return found.status();
    return Source::Open(std::move(found->value().array), now, &caches_);
  }

  SourcePointer OpenIfBrief(const Stored& tensor, Memo* memo) override {
    std::optional<StoredArray> found = FindIfBrief(tensor, memo);
    if (!found) return nullptr;
    return Source::Open(*std::move(found), absl::InfinitePast(), &caches_).value_or(nullptr);
  }

  std::optional<TensorInfo> InfoIfBrief(const Stored& tensor) override {
    std::optional<StoredArray> found = FindIfBrief(tensor, nullptr);
    if (!found) return std::nullopt;
    return FoundTensor{*std::move(found)}.Describe(tensor.name);
  }

  void CloseFilesUnusedSince(absl::Time time) override {
    const auto close = [time](MountPoint& point) {
      point.mount->CloseFilesUnusedSince(time);
      point.catalog.recent_names().ForgetUnusedSince(time);
    };
    close(*root_);
    for (const auto& [prefix, point] : mounts_) close(*point);
    hdf5_.EndHelpersUnusedSince(time - kExtraPatienceWithHelpers);
  }

  absl::StatusOr<TensorInfo> Info(const Stored& tensor, Attributes attributes,
                                  const Workers& waiters) override {
    const std::string& name = tensor.name;
    TS_ASSIGN_OR_RETURN(
        const FoundTensor found,
        joins_->DefinitionOf(tensor) != nullptr
            ? joins_->Find(tensor, waiters)
            : PointOf(name).catalog.Find(name, Mount::Purpose::kDescribe, tensor.version));
    if (const absl::Status old = found.CheckVersion(name, tensor.version); !old.ok()) {
      return Error(ErrorReason::kVersionMismatch,
                   "%s; open it without a version to read it as it is now", old.message());
    }
    TensorInfo info = found.Describe(name, attributes);
    if (info.attributes || attributes == Attributes::kSmall) return info;
    return Error(ErrorReason::kLimitExceeded, "the attributes of %s pass the limit of %s",
                 Quote(name), FormatBytes(kMaxAttributeBytes));
  }

  absl::StatusOr<format::Labels> LabelsOfGroup(const Stored& group,
                                               const Workers& waiters) override {
    if (joins_->DefinitionOf(group) != nullptr) return joins_->LabelsOfGroup(group, waiters);
    return PointOf(group.name + '/').catalog.LabelsOfGroup(group.name);
  }

  const ChunkCounts& chunk_counts() const override { return caches_.counts; }
  const remote::RequestCounts& remote_counts() const override { return remote_counts_; }

  absl::StatusOr<Listing> List(const ListQuery& query, Skipped skipped,
                               const Workers& waiters) override {
    if (query.page_size < 0)
      return Error(ErrorReason::kMalformedMessage, "the page size %d is negative", query.page_size);
    if (query.join) return joins_->List(query, skipped, waiters);
    const bool is_within_join = query.prefix.find('/') != std::string::npos &&
                                joins_->DefinitionOf({query.prefix}) != nullptr;
    TS_ASSIGN_OR_RETURN(Listing page,
                        is_within_join ? Listing() : ListMounts(query, skipped, waiters));
    return joins_->AddDeclared(std::move(page), query, skipped, waiters);
  }

  absl::StatusOr<std::unique_ptr<Upload>> BeginUpload(std::string_view name, const UploadSpec& spec,
                                                      const UploadOptions& options) override {
    TS_ASSIGN_OR_RETURN(Uploads* const uploads, UploadsOf(name));
    return uploads->Begin(name, spec, options);
  }

  absl::Status Delete(std::string_view name, std::string_view if_version) override {
    TS_ASSIGN_OR_RETURN(Uploads* const uploads, UploadsOf(name));
    return uploads->Delete(name, if_version);
  }

 private:
  MountPoint& PointOf(std::string_view name) const {
    const auto found = mounts_.find(name.substr(0, name.find('/') + 1));
    return found != mounts_.end() ? *found->second : *root_;
  }

  std::optional<StoredArray> FindIfBrief(const Stored& tensor, Memo* memo) const {
    if (joins_->DefinitionOf(tensor) != nullptr) return std::nullopt;
    std::optional<StoredArray> found =
        PointOf(tensor.name).catalog.recent_names().Find(tensor.name, memo);
    if (found && !tensor.version.empty() && tensor.version != found->version) found.reset();
    return found;
  }

  absl::StatusOr<Uploads*> UploadsOf(std::string_view name) const {
    if (joins_->DefinitionOf({std::string(name)}) != nullptr)
      return Error(ErrorReason::kReadOnly, "%s belongs to a join, which is read-only", Quote(name));
    MountPoint& point = PointOf(name);
    if (point.uploads) return &*point.uploads;
    if (point.mount->is_far()) {
      return Error(ErrorReason::kReadOnly,
                   "%s would lie in a bucket or at a URL, which are read-only; uploads go to a "
                   "folder beside them",
                   Quote(name));
    }
    return MakeError(
        ErrorReason::kReadOnly,
        options_.writable
            ? "that mount is read-only; --writable is for the first folder alone"
            : "the store is read-only; start the server with --writable to upload and delete");
  }

  Work WorkBelow(std::string_view prefix) const {
    Work work = PointOf(prefix).work();
    for (const auto& [start, point] : mounts_) {
      if (start.starts_with(prefix)) work = std::max(work, point->work());
    }
    return work;
  }

  // A page comes from one mount, so it may end early.
  absl::StatusOr<Listing> ListMounts(const ListQuery& query, Skipped skipped,
                                     const Workers& waiters) const {
    if (const MountPoint& within = PointOf(query.prefix); &within != root_.get())
      return query.page_token < TokenAfter(within.catalog.prefix())
                 ? within.catalog.List(query, skipped, waiters)
                 : Listing();
    const auto next = std::ranges::find_if(mounts_, [&](const auto& mount) {
      return mount.first.starts_with(query.prefix) && query.page_token < TokenAfter(mount.first);
    });
    if (next == mounts_.end()) return root_->catalog.List(query, skipped, waiters);
    const std::string& start = next->first;
    if (query.page_token < start) {
      TS_ASSIGN_OR_RETURN(Listing page, root_->catalog.List(query, skipped, waiters));
      EraseNames(page, [&](const std::string& name) { return name >= start; });
      if (page.next_page_token.empty() || page.next_page_token > start)
        page.next_page_token = start;
      if (!IsEmpty(page) || page.next_page_token < start) return page;
    }
    return ListMount(*next->second, query, skipped, waiters);
  }

  // Lists a mount as a part of more, so one that cannot be listed hides nothing else.
  static absl::StatusOr<Listing> ListMount(const MountPoint& point, const ListQuery& query,
                                           Skipped skipped, const Workers& waiters) {
    const std::string& start = point.catalog.prefix();
    absl::StatusOr<Listing> page =
        query.shallow ? Listing{.folders = {start}} : point.catalog.List(query, skipped, waiters);
    if (absl::IsResourceExhausted(page.status()) || absl::IsCancelled(page.status())) return page;
    if (!page.ok()) page = Listing{.problems = {{start, page.status()}}};
    if (page->next_page_token.empty()) page->next_page_token = TokenAfter(start);
    return page;
  }

  const StoreOptions options_;
  Caches caches_;
  remote::RequestCounts remote_counts_;
  hdf5::Reader hdf5_;
  const format::FormatTable formats_;
  std::unique_ptr<MountPoint> root_;
  std::map<std::string, std::unique_ptr<MountPoint>, std::less<>> mounts_;  // By prefix.
  std::optional<Joins> joins_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Make(const StoreOptions& options,
                                                   const std::shared_ptr<Admission>& admission) {
  auto store = std::make_unique<MountedStore>(options, admission);
  TS_RETURN_IF_ERROR(store->MountAll());
  TS_RETURN_IF_ERROR(store->DeclareJoins());
  return store;
}

}  // namespace tensorslice::server
