// A bucket's files are found by listing. Where that cannot be done, all the files that could hold a
// name are asked for, or *probed*. The answers are cached for a few seconds, and walks that want
// one answer at the same time share its request.
#include "mounts/remote_mount.h"

#include <map>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "remote_chunk_files.h"

namespace tensorslice::server {
namespace {

constexpr int64_t kObjectsOfAPage = 1000;

// The files and folders whose paths start with some prefix.
struct RemoteListing {
  // Returns null if there is no such path.
  const remote::Object* Find(const std::string& path) const {
    const auto found = std::ranges::lower_bound(objects, path, {}, &remote::Object::path);
    return found != objects.end() && found->path == path ? &*found : nullptr;
  }

  absl::Time asked = absl::Now();
  std::vector<remote::Object> objects;  // In order.
  std::vector<Child> children;
  bool is_complete = false;  // If not, the listing tells nothing.
  absl::Time expiry;
};
using ListingPointer = std::shared_ptr<const RemoteListing>;

struct ProbedFile {
  absl::StatusOr<BlobPointer> blob;  // Null if the file is missing.
  absl::Time asked;
};

// The names that a look-up tries for one part of a name all start with this, and share a listing.
// MinIO refuses a prefix whose last part is just a dot.
std::string SharedStartOf(const std::string& child) {
  if (child.starts_with('.')) return absl::ascii_isalnum(child[1]) ? child.substr(0, 2) : child;
  for (const char* word : {"models--", "datasets--"}) {
    if (child.starts_with(word)) return word;
  }
  return child.substr(0, child.find('.'));
}

// Asks the network for the folders of one walk. It is thread-safe.
class RemoteWalk {
 public:
  RemoteWalk(const remote::ObjectStore& store, Cache& cache, absl::Duration ttl,
             Mount::Purpose purpose)
      : store_(store), cache_(cache), ttl_(ttl), purpose_(purpose) {}

  const remote::ObjectStore& store() const { return store_; }

  // Once the network has failed, the walk fails at once, and not after the same wait at each step.
  absl::Status failure() {
    const MutexLock lock(mutex_);
    return failure_;
  }

  // Lists all of a folder. A listing of one page is never older than the walk.
  absl::StatusOr<ListingPointer> ListFolder(const std::string& folder) {
    constexpr int kMaxPages = 100'000;
    const auto is_current = [&](const RemoteListing& kept) {
      return Holds(kept.asked, kept.expiry, std::ssize(kept.objects) < kObjectsOfAPage);
    };
    const auto fetch = [&](const auto& reserve) { return Fetch(folder, "", kMaxPages, reserve); };
    TS_ASSIGN_OR_RETURN(ListingPointer listing, Noting(cache_.Get<RemoteListing>(
                                                    KeyOf("folder", folder), is_current, fetch)));
    if (listing->is_complete) return listing;
    return Error(ErrorReason::kLimitExceeded, "the listing of %s has over %d pages", Quote(folder),
                 kMaxPages);
  }

  // Lists the neighbours of `child` in one request. The listing is incomplete if they are too many,
  // or may not be listed. If `afresh`, it is no older than the walk.
  absl::StatusOr<ListingPointer> ListAround(const std::string& folder, const std::string& child,
                                            bool afresh) {
    const std::string start = SharedStartOf(child);
    const std::string key = KeyOf("around", folder + start);
    const auto is_current = [&](const RemoteListing& kept) {
      return Holds(kept.asked, kept.expiry, afresh);
    };
    if (ListingPointer whole = cache_.Find<RemoteListing>(KeyOf("folder", folder));
        whole != nullptr && whole->is_complete && is_current(*whole)) {
      const ListingPointer part = cache_.Find<RemoteListing>(key);
      if (part == nullptr || part->asked < whole->asked) return whole;
    }
    const auto fetch = [&](const Cache::Reserve& reserve) -> absl::StatusOr<RemoteListing> {
      absl::StatusOr<RemoteListing> listing = Fetch(folder, start, /*max_pages=*/1, reserve);
      if (!absl::IsPermissionDenied(listing.status())) return listing;
      return RemoteListing{.expiry = absl::Now() + ttl_};
    };
    return Noting(cache_.Get<RemoteListing>(key, is_current, fetch));
  }

  // Asks at once for all the files of which nothing is known. Walks that ask for the same files
  // take turns, so all but the first find the answers in the cache.
  void ProbeAll(const std::vector<std::string>& paths) {
    if (std::ranges::all_of(paths, [&](const std::string& path) { return Recall(path); })) return;
    const std::string turn = KeyOf("probing", paths.front());
    const auto ask = [&](const Cache::Reserve& /*reserve*/) {
      const absl::Time now = absl::Now();
      std::map<std::string, PendingPointer<BlobPointer>> fetches;
      for (const std::string& path : paths) {
        if (!Recall(path)) fetches[path] = store_.StartProbe(path);
      }
      for (const auto& [path, fetch] : fetches) Keep(path, {Noting(fetch->Await()), now});
      return true;
    };
    const absl::Status status = cache_.Get<bool>(turn, [](bool) { return false; }, ask).status();
    cache_.Erase(turn);
    const MutexLock lock(mutex_);
    failure_.Update(status);
  }

  // Returns null if the file is missing.
  absl::StatusOr<BlobPointer> Probe(const std::string& path) {
    ProbeAll({path});
    const MutexLock lock(mutex_);
    return failure_.ok() ? probed_.at(path) : failure_;
  }

 private:
  std::string KeyOf(const char* kind, const std::string& path) const {
    return absl::StrFormat("%p %s %s", &store_, kind, path);
  }

  // An answer that was asked for during the walk never expires for it. Only those count if
  // `afresh`.
  bool Holds(absl::Time asked, absl::Time expiry, bool afresh) const {
    return asked > store_.last_replacement() &&
           (asked >= began_ || (!afresh && absl::Now() < expiry));
  }

  template <typename T>
  absl::StatusOr<T> Noting(absl::StatusOr<T> outcome) {
    const MutexLock lock(mutex_);
    if (IsPassing(outcome.status()) || absl::IsCancelled(outcome.status()))
      failure_.Update(outcome.status());
    return outcome;
  }

  // A listing lasts in proportion to its pages, so that a large folder is not listed all the time.
  absl::StatusOr<RemoteListing> Fetch(const std::string& folder, const std::string& start,
                                      int max_pages, const Cache::Reserve& reserve) {
    TS_RETURN_IF_ERROR(failure());
    RemoteListing listing;
    std::string token;
    do {
      TS_ASSIGN_OR_RETURN(remote::ObjectPage page, store_.List(folder + start, token));
      for (remote::Object& object : page.objects) {
        TS_RETURN_IF_ERROR(reserve(2 * (sizeof(object) + sizeof(Child) + object.path.size()) +
                                   object.validator.size()));
        std::string name = object.path.substr(folder.size());
        const bool is_folder = name.ends_with('/');
        if (is_folder) name.pop_back();
        if (IsPlainPath(name) && name.find('/') == std::string::npos)
          listing.children.push_back({std::move(name), !is_folder, is_folder});
        listing.objects.push_back(std::move(object));
      }
      token = std::move(page.next_token);
    } while (!token.empty() && --max_pages > 0);
    listing.is_complete = token.empty();
    std::ranges::sort(listing.objects, {}, &remote::Object::path);
    listing.expiry = absl::Now() + ttl_ * (1 + std::ssize(listing.objects) / kObjectsOfAPage);
    return listing;
  }

  // Returns whether probed_ has the file, after looking in the cache, or the walk has failed.
  bool Recall(const std::string& path) {
    const auto kept = cache_.Find<ProbedFile>(KeyOf("file", path));
    const BlobPointer blob = kept ? kept->blob.value_or(nullptr) : nullptr;
    const bool afresh =
        purpose_ == Mount::Purpose::kRead && blob && blob->description().is_fleeting;
    const MutexLock lock(mutex_);
    if (kept && Holds(kept->asked, kept->asked + ttl_, afresh))
      probed_.try_emplace(path, kept->blob);
    return probed_.contains(path) || !failure_.ok();
  }

  void Keep(const std::string& path, const ProbedFile& file) {
    const auto copy = [&](const Cache::Reserve& reserve) -> absl::StatusOr<ProbedFile> {
      if (file.blob.value_or(nullptr))
        TS_RETURN_IF_ERROR(reserve(remote::ObjectStore::kBlockBytes));
      return file;
    };
    const auto is_newer = [&](const ProbedFile& kept) { return kept.asked >= file.asked; };
    if (file.blob.ok() || absl::IsPermissionDenied(file.blob.status()))
      cache_.Get<ProbedFile>(KeyOf("file", path), is_newer, copy).IgnoreError();
    const MutexLock lock(mutex_);
    probed_.try_emplace(path, file.blob);
  }

  const remote::ObjectStore& store_;
  Cache& cache_;
  const absl::Duration ttl_;
  const Mount::Purpose purpose_;
  const absl::Time began_ = absl::Now();
  Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, absl::StatusOr<BlobPointer>> probed_ ABSL_GUARDED_BY(mutex_);
};

class RemoteFolder final : public Folder {
 public:
  RemoteFolder(std::shared_ptr<RemoteWalk> walk, std::string path)
      : Folder(std::move(path)), walk_(std::move(walk)) {}

  absl::StatusOr<FolderPointer> Enter(const std::string& child) const override {
    TS_ASSIGN_OR_RETURN(const ListingPointer listing, Neighbours(child));
    if (listing != nullptr && listing->Find(path() + child + '/') == nullptr) return nullptr;
    return std::make_unique<RemoteFolder>(walk_, path() + child + '/');
  }

  absl::StatusOr<std::optional<File>> Open(const std::string& child) const override {
    TS_ASSIGN_OR_RETURN(const ListingPointer listing, Neighbours(child));
    if (listing != nullptr) {
      const remote::Object* object = listing->Find(path() + child);
      return object != nullptr ? std::optional(File{walk_->store().BlobOfListed(*object)})
                               : std::nullopt;
    }
    TS_ASSIGN_OR_RETURN(BlobPointer blob, walk_->Probe(path() + child));
    return blob ? std::optional(File{std::move(blob)}) : std::nullopt;
  }

  absl::StatusOr<Children> List() const override {
    if (!walk_->store().can_list()) return nullptr;
    TS_ASSIGN_OR_RETURN(const ListingPointer listing, walk_->ListFolder(path()));
    const MutexLock lock(mutex_);
    whole_ = listing;
    return Children(listing, &listing->children);
  }

  // This is a look-up's last resort, so from here on the folder shows what has been added of late.
  absl::StatusOr<Children> ListAround(const std::string& stem) const override {
    afresh_ = true;
    TS_ASSIGN_OR_RETURN(const ListingPointer listing, Neighbours(stem));
    return listing ? Children(listing, &listing->children) : nullptr;
  }

  bool IsUnlisted(const std::string& stem) const override {
    return Neighbours(stem).value_or(nullptr) == nullptr;
  }

  void Anticipate(std::span<const std::string> children) const override {
    std::vector<BlobPointer> listed;
    std::vector<std::string> unlisted;
    for (const std::string& child : children) {
      const auto listing = Neighbours(child);
      if (!listing.ok()) return;
      if (*listing == nullptr) {
        unlisted.push_back(path() + child);
      } else if (const remote::Object* object = (*listing)->Find(path() + child)) {
        listed.push_back(walk_->store().BlobOf(*object));
      }
    }
    remote::ObjectStore::CacheStarts(listed);
    walk_->ProbeAll(unlisted);
  }

  std::shared_ptr<const BlobFinder> ChunkFiles(const BlobPointer& metadata) const override {
    return std::make_shared<RemoteChunkFiles>(walk_->store(), path(), metadata);
  }

 private:
  // Returns a listing that would have `child`, or null if there can be none.
  absl::StatusOr<ListingPointer> Neighbours(const std::string& child) const {
    TS_RETURN_IF_ERROR(walk_->failure());
    if (const MutexLock lock(mutex_); whole_ || !walk_->store().can_list()) return whole_;
    TS_ASSIGN_OR_RETURN(ListingPointer listing, walk_->ListAround(path(), child, afresh_));
    return listing->is_complete ? std::move(listing) : nullptr;
  }

  const std::shared_ptr<RemoteWalk> walk_;
  mutable std::atomic<bool> afresh_ = false;
  mutable Mutex mutex_;
  mutable ListingPointer whole_ ABSL_GUARDED_BY(mutex_);  // Set by List.
};

class RemoteMount final : public Mount {
 public:
  RemoteMount(std::unique_ptr<remote::ObjectStore> store, Cache& cache, absl::Duration ttl)
      : store_(std::move(store)), cache_(cache), ttl_(ttl) {}

  bool is_far() const override { return true; }

 private:
  absl::StatusOr<FolderPointer> OpenRoot(Purpose purpose) override {
    return std::make_unique<RemoteFolder>(
        std::make_shared<RemoteWalk>(*store_, cache_, ttl_, purpose), "");
  }

  const std::unique_ptr<remote::ObjectStore> store_;
  Cache& cache_;
  const absl::Duration ttl_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Mount>> MakeRemoteMount(remote::Location location,
                                                       const remote::RemoteOptions& options,
                                                       Caches& caches,
                                                       remote::RequestCounts& counts) {
  TS_ASSIGN_OR_RETURN(auto store,
                      remote::ObjectStore::Make(std::move(location), options, caches, counts));
  return std::make_unique<RemoteMount>(std::move(store), caches.headers, options.lookup_ttl);
}

}  // namespace tensorslice::server
