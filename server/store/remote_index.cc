#include "remote_index.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"

namespace tensorslice::server {
namespace {

constexpr int64_t kObjectsOfAPage = 1000;

struct Probed {
  absl::StatusOr<BlobPointer> blob;
  absl::Time asked;
};

// The names that a look-up tries for one part of a name all start with this.
std::string SharedStartOf(const std::string& child) {
  if (child.starts_with(".z")) return ".z";
  for (const char* word : {"models--", "datasets--"}) {
    if (child.starts_with(word)) return word;
  }
  return child.substr(0, child.find('.', 1));
}

}  // namespace

const remote::Object* RemoteIndex::Listed::Find(const std::string& path) const {
  const auto found = std::ranges::lower_bound(objects, path, {}, &remote::Object::path);
  return found != objects.end() && found->path == path ? &*found : nullptr;
}

bool RemoteIndex::Holds(absl::Time asked, absl::Time expiry) const {
  return asked > store_.last_replacement() && absl::Now() < expiry;
}

std::string RemoteIndex::KeyOf(const char* kind, const std::string& path) const {
  return absl::StrFormat("%p %s %s", this, kind, path);
}

// A listing lasts in proportion to its pages, so that a large folder is not listed all the time.
absl::StatusOr<RemoteIndex::Listed> RemoteIndex::Fetch(const std::string& prefix, int max_requests,
                                                       const Cache::Reserve& reserve) const {
  Listed listed{.asked = absl::Now()};
  std::string token;
  do {
    TS_ASSIGN_OR_RETURN(remote::ObjectPage page, store_.List(prefix, token));
    for (remote::Object& object : page.objects) {
      TS_RETURN_IF_ERROR(
          reserve(2 * sizeof(object) + object.path.size() + object.validator.size()));
      listed.objects.push_back(std::move(object));
    }
    token = std::move(page.next_token);
  } while (!token.empty() && --max_requests > 0);
  listed.is_complete = token.empty();
  std::ranges::sort(listed.objects, {}, &remote::Object::path);
  listed.expiry = absl::Now() + ttl_ * (1 + std::ssize(listed.objects) / kObjectsOfAPage);
  return listed;
}

absl::StatusOr<RemoteIndex::ListedPointer> RemoteIndex::ListFolder(const std::string& folder,
                                                                   absl::Time since) const {
  constexpr int kMaxPages = 100'000;
  const auto is_current = [&](const Listed& kept) {
    return Holds(kept.asked, kept.expiry) &&
           (kept.asked >= since || std::ssize(kept.objects) >= kObjectsOfAPage);
  };
  const auto fetch = [&](const Cache::Reserve& reserve) {
    return Fetch(folder, kMaxPages, reserve);
  };
  TS_ASSIGN_OR_RETURN(ListedPointer listed,
                      cache_.Get<Listed>(KeyOf("folder", folder), is_current, fetch));
  if (listed->is_complete) return listed;
  return Error(ErrorReason::kLimitExceeded, "the listing of %s has over %d pages", Quote(folder),
               kMaxPages);
}

absl::StatusOr<RemoteIndex::ListedPointer> RemoteIndex::ListAround(const std::string& folder,
                                                                   const std::string& child,
                                                                   absl::Time since) const {
  const std::string prefix = folder + SharedStartOf(child);
  const std::string key = KeyOf("around", prefix);
  const auto is_current = [&](const Listed& kept) {
    return kept.asked >= since && Holds(kept.asked, kept.expiry);
  };
  if (ListedPointer whole = cache_.Find<Listed>(KeyOf("folder", folder));
      whole != nullptr && whole->is_complete && is_current(*whole)) {
    const ListedPointer part = cache_.Find<Listed>(key);
    if (part == nullptr || part->asked < whole->asked) return whole;
  }
  const auto fetch = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Listed> {
    const absl::Time asked = absl::Now();
    absl::StatusOr<Listed> listed = Fetch(prefix, /*max_requests=*/1, reserve);
    if (!absl::IsPermissionDenied(listed.status())) return listed;
    return Listed{{}, false, asked, absl::Now() + ttl_};
  };
  return cache_.Get<Listed>(key, is_current, fetch);
}

std::vector<absl::StatusOr<BlobPointer>> RemoteIndex::Probe(
    std::span<const std::string> paths) const {
  const auto is_current = [this](const Probed& kept) {
    const BlobPointer blob = kept.blob.value_or(nullptr);
    return Holds(kept.asked, kept.asked + ttl_) &&
           (blob == nullptr || !blob->description().is_fleeting ||
            absl::ToUnixNanos(kept.asked) >= last_read_began_);
  };
  const absl::Time now = absl::Now();
  std::vector<absl::StatusOr<BlobPointer>> blobs(paths.size());
  std::vector<PendingPointer<BlobPointer>> fetches(paths.size());
  for (size_t i = 0; i < paths.size(); ++i) {
    if (const auto kept = cache_.Find<Probed>(KeyOf("file", paths[i])); kept && is_current(*kept)) {
      blobs[i] = kept->blob;
    } else {
      fetches[i] = store_.StartProbe(paths[i]);
    }
  }
  for (size_t i = 0; i < paths.size(); ++i) {
    if (fetches[i] == nullptr) continue;
    blobs[i] = fetches[i]->Await();
    if (!blobs[i].ok() && !absl::IsPermissionDenied(blobs[i].status())) continue;
    const auto keep = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Probed> {
      if (blobs[i].value_or(nullptr) != nullptr)
        TS_RETURN_IF_ERROR(reserve(remote::ObjectStore::kBlockBytes));
      return Probed{blobs[i], now};
    };
    cache_.Get<Probed>(KeyOf("file", paths[i]), is_current, keep).IgnoreError();
  }
  return blobs;
}

}  // namespace tensorslice::server
