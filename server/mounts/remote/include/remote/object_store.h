// The files below one location of a bucket or a web server. No path leads out of that location.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "remote/counts.h"
#include "remote/location.h"
#include "storage/blob.h"
#include "storage/caches.h"

namespace tensorslice::remote {

class HttpClient;
class Service;

struct RemoteOptions {
  absl::Duration timeout = absl::Seconds(10);
  absl::Duration lookup_ttl = absl::Seconds(5);
  std::string token_file;     // Only for web servers.
  bool is_anonymous = false;  // Only for buckets, as is the next.
  bool pays_for_requests = false;
  bool immutable = false;  // The operator's word that no object ever changes.
};

// One state of a file, or else a folder, whose path ends in '/'.
struct Object {
  // Returns the validator without its quotes, in which a listing and a response may differ, and
  // without the mark of a tag that a proxy has weakened.
  std::string_view tag() const {
    std::string_view core = validator;
    if (core.starts_with("W/")) core.remove_prefix(2);
    return core.starts_with('"') ? core.substr(1, core.size() - 2) : core;
  }

  std::string path;
  int64_t size = 0;
  std::string validator;  // The ETag, or else the time of the last change, or else empty.
  absl::Time seen_at = absl::InfinitePast();  // When the request that found this state was made.
  absl::Time written_by = absl::InfiniteFuture();

  // Whether any later change is sure to show in the size or the validator. If not, what is cached
  // of this state serves only the look-up that found it.
  bool shows_changes = true;

  // A web server's validator is often made of the size and the time, which a writer can keep. So
  // a file that may hold a name is also known by a digest of its first block.
  std::string start_digest = {};

  absl::Time arrived_at = absl::InfinitePast();  // Only a bucket's listing tells.
  bool is_encoded =
      false;  // Whether it has a Content-Encoding. The size is then that once decoded.
  std::string target = {};  // Where its request was redirected, if anywhere.
};

struct ObjectPage {
  std::vector<Object> objects;  // There may be none, although more pages follow.
  std::string next_token;       // Empty on the last page.
};

// It is thread-safe, and must outlive its blobs and requests. Paths are plain and relative.
class ObjectStore {
 public:
  // Headers are read, and cached, in blocks of this size.
  static constexpr int64_t kBlockBytes = int64_t{16} << 10U;

  // The location's path is empty or ends in '/'. This does not touch the network.
  static absl::StatusOr<std::unique_ptr<ObjectStore>> Make(Location location,
                                                           const RemoteOptions& options,
                                                           Caches& caches, RequestCounts& counts);
  ~ObjectStore();

  bool is_immutable() const { return is_immutable_; }
  bool can_list() const { return !location_.bucket.empty(); }

  // Returns the files and folders whose paths start with `prefix`, and have no '/' after it.
  absl::StatusOr<ObjectPage> List(const std::string& prefix, const std::string& token) const;

  // Asks for a file in whatever state it is. The answer is null if there is none.
  PendingPointer<BlobPointer> StartOpen(const std::string& path, Portion portion) const;

  // Asks for a file that may hold a name, with its first block.
  PendingPointer<BlobPointer> StartProbe(const std::string& path) const;

  BlobPointer BlobOf(Object object) const;

  // Does what BlobOf does for an object of a listing. Once some have proved to be encoded, that
  // takes the object's first block, which shows its true size.
  BlobPointer BlobOfListed(const Object& object) const;

  // Brings the first block of each blob that BlobOf has made into the cache, all at once.
  static void CacheStarts(std::span<const BlobPointer> blobs);

  // Returns when a read last found its file replaced. What was learnt before then may be stale.
  absl::Time last_replacement() const { return absl::FromUnixNanos(last_replacement_); }

 private:
  class ObjectBlob;
  class ObjectRequest;

  ObjectStore(Location location, bool is_immutable, Caches& caches);

  // A listing gives the size of an encoded object as it is stored. These keep the other size.
  void RememberDecodedSize(const Object& object) const;
  std::string KeyOfDecodedSize(const Object& object) const;

  const Location location_;
  const bool is_immutable_;
  Caches& caches_;
  std::unique_ptr<HttpClient> http_;
  std::unique_ptr<Service> service_;
  mutable std::atomic<int64_t> last_replacement_ = 0;
  mutable std::atomic<bool> has_encoded_objects_ = false;
  mutable std::atomic<bool> keeps_targets_ = true;
};

}  // namespace tensorslice::remote
