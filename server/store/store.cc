#include "server/store.h"

#include <algorithm>
#include <map>
#include <utility>

#include "listing.h"
#include "names.h"
#include "origin.h"

namespace tensorslice::server {
namespace {

constexpr absl::Duration kExtraPatienceWithHelpers = absl::Seconds(57);

// As a page token, it follows all names that start with `prefix`.
std::string TokenAfter(const std::string& prefix) { return prefix + '\xff'; }

void DropFrom(const std::string& first, Listing& page) {
  std::erase_if(page.tensors, [&](const TensorInfo& info) { return info.name >= first; });
  std::erase_if(page.problems, [&](const StoreProblem& problem) { return problem.name >= first; });
  for (auto* names : {&page.folders, &page.names})
    std::erase_if(*names, [&](const std::string& name) { return name >= first; });
}

bool IsEmpty(const Listing& page) {
  return page.tensors.empty() && page.problems.empty() && page.folders.empty() &&
         page.names.empty();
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

// A named mount hides whatever the root has under its name.
class MountedStore final : public Store {
 public:
  MountedStore(StoreOptions options, const std::shared_ptr<Admission>& admission)
      : options_(std::move(options)),
        resources_(admission, options_.cache_bytes.value_or(admission->limits().memory_bytes / 4)),
        formats_(options_.declared_formats) {}

  absl::Status Mount() {
    if (!options_.remote.token_file.empty()) TS_RETURN_IF_ERROR(CheckOneHost(options_));
    const Origin::Context context{options_, formats_, resources_};
    TS_ASSIGN_OR_RETURN(root_, Origin::Make(options_.directory, "", options_.writable, context));
    bool wants_folder = options_.writable && !root_->takes_uploads();
    for (const auto& [name, where] : options_.mounts) {
      if (!CheckUploadName(name).ok() || name.find('/') != std::string::npos ||
          mounts_.contains(name + '/')) {
        return Error(ErrorReason::kInvalidName,
                     "%s cannot be a mount's name: that is one plain part of a path, used once",
                     Quote(name));
      }
      absl::StatusOr<std::unique_ptr<Origin>> origin =
          Origin::Make(where, name + '/', wants_folder, context);
      if (!origin.ok()) return WithContext(origin.status(), "the mount " + Quote(name));
      wants_folder &= !(*origin)->takes_uploads();
      mounts_[name + '/'] = *std::move(origin);
    }
    if (!wants_folder) return absl::OkStatus();
    return Error(ErrorReason::kReadOnly,
                 "--writable needs a folder, as --data or as --mount NAME=DIR");
  }

  Work WorkToOpen(std::string_view name) const override { return OriginOf(name).work(); }

  Work WorkToList(std::string_view prefix) const override {
    Work work = WorkToOpen(prefix);
    for (const auto& [start, origin] : mounts_) {
      if (start.starts_with(prefix)) work = std::max(work, origin->work());
    }
    return work;
  }

  absl::StatusOr<SourcePointer> Open(const Stored& tensor) override {
    if (SourcePointer source = OpenIfBrief(tensor)) return source;
    const absl::Time now = absl::Now();
    TS_ASSIGN_OR_RETURN(const FoundTensor found, OriginOf(tensor.name).Find(tensor.name));
    TS_RETURN_IF_ERROR(CheckVersion(tensor.name, found.file, tensor.version));
    return Source::Open(found.ToStoredArray(), now, &resources_.caches);
  }

  SourcePointer OpenIfBrief(const Stored& tensor) override {
    std::optional<StoredArray> found = OriginOf(tensor.name).FindIfBrief(tensor.name);
    if (!found || (!tensor.version.empty() && tensor.version != found->version)) return nullptr;
    return Source::Open(*std::move(found), absl::InfinitePast(), &resources_.caches)
        .value_or(nullptr);
  }

  void CloseFilesUnusedSince(absl::Time time) override {
    root_->CloseFilesUnusedSince(time);
    for (const auto& [prefix, origin] : mounts_) origin->CloseFilesUnusedSince(time);
    resources_.hdf5.EndHelpersUnusedSince(time - kExtraPatienceWithHelpers);
  }

  absl::StatusOr<TensorInfo> Info(std::string_view name, Attributes attributes) override {
    TS_ASSIGN_OR_RETURN(const FoundTensor tensor, OriginOf(name).catalog().Find(name));
    TensorInfo info = tensor.Describe(name, attributes);
    if (info.attributes || attributes == Attributes::kSmall) return info;
    return Error(ErrorReason::kLimitExceeded, "the attributes of %s pass the limit of %s",
                 Quote(name), FormatBytes(kMaxAttributeBytes));
  }

  absl::StatusOr<format::Labels> LabelsOfGroup(const std::string& name) override {
    return OriginOf(name + '/').catalog().LabelsOfGroup(name);
  }

  const ChunkCounts& chunk_counts() const override { return resources_.caches.counts; }
  const remote::RequestCounts& remote_counts() const override { return resources_.remote_counts; }

  // A page comes from one origin, so it may end early.
  absl::StatusOr<Listing> List(const ListQuery& query, Skipped skipped) override {
    if (query.page_size < 0)
      return Error(ErrorReason::kMalformedMessage, "the page size %d is negative", query.page_size);
    if (const Origin& within = OriginOf(query.prefix); &within != root_.get())
      return query.page_token < TokenAfter(within.catalog().prefix())
                 ? ListPage(within.catalog(), query, skipped)
                 : Listing();
    const auto next = std::ranges::find_if(mounts_, [&](const auto& mount) {
      return mount.first.starts_with(query.prefix) && query.page_token < TokenAfter(mount.first);
    });
    if (next == mounts_.end()) return ListPage(root_->catalog(), query, skipped);
    const std::string& start = next->first;
    if (query.page_token < start) {
      TS_ASSIGN_OR_RETURN(Listing page, ListPage(root_->catalog(), query, skipped));
      DropFrom(start, page);
      if (page.next_page_token.empty() || page.next_page_token > start)
        page.next_page_token = start;
      if (!IsEmpty(page) || page.next_page_token < start) return page;
    }
    return ListMount(*next->second, query, skipped);
  }

  absl::StatusOr<std::unique_ptr<Upload>> BeginUpload(std::string_view name, const TensorSpec& spec,
                                                      const UploadOptions& options) override {
    return OriginOf(name).BeginUpload(name, spec, options);
  }

  absl::Status Delete(std::string_view name, std::string_view if_version) override {
    return OriginOf(name).Delete(name, if_version);
  }

 private:
  Origin& OriginOf(std::string_view name) const {
    const auto found = mounts_.find(name.substr(0, name.find('/') + 1));
    return found != mounts_.end() ? *found->second : *root_;
  }

  // Lists a mount as a part of more, so one that cannot be listed hides nothing else.
  static absl::StatusOr<Listing> ListMount(const Origin& origin, const ListQuery& query,
                                           Skipped skipped) {
    const std::string& start = origin.catalog().prefix();
    absl::StatusOr<Listing> page =
        query.shallow ? Listing{.folders = {start}} : ListPage(origin.catalog(), query, skipped);
    if (absl::IsResourceExhausted(page.status()) || absl::IsCancelled(page.status())) return page;
    if (!page.ok()) page = Listing{.problems = {{start, page.status()}}};
    if (page->next_page_token.empty()) page->next_page_token = TokenAfter(start);
    return page;
  }

  const StoreOptions options_;
  SharedParts resources_;
  const format::FormatTable formats_;
  std::unique_ptr<Origin> root_;
  std::map<std::string, std::unique_ptr<Origin>, std::less<>> mounts_;  // A key is their prefix.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Make(const StoreOptions& options,
                                                   const std::shared_ptr<Admission>& admission) {
  auto store = std::make_unique<MountedStore>(options, admission);
  TS_RETURN_IF_ERROR(store->Mount());
  return store;
}

}  // namespace tensorslice::server
