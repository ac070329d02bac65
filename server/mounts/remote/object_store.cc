#include "remote/object_store.h"

#include <array>
#include <utility>

#include "absl/time/clock.h"
#include "aws_settings.h"
#include "object_blob.h"
#include "service.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::remote {

absl::StatusOr<std::unique_ptr<ObjectStore>> ObjectStore::Make(Location location,
                                                               const RemoteOptions& options,
                                                               Caches& caches,
                                                               RequestCounts& counts) {
  std::unique_ptr<ObjectStore> store(
      new ObjectStore(std::move(location), options.immutable, caches));
  HttpSettings settings{options.timeout};
  settings.bodies = BufferPool({.max_idle_bytes = std::min<int64_t>(
                                    caches.admission->limits().memory_bytes / 16, 256 << 20)});
  AwsSettings aws;
  if (store->can_list()) {
    TS_ASSIGN_OR_RETURN(aws, AwsSettings::Read());
    settings.trusted_certificates = aws.Setting("AWS_CA_BUNDLE", "ca_bundle");
  }
  if (settings.trusted_certificates.empty())
    settings.trusted_certificates = Variable("SSL_CERT_FILE");
  store->http_ = std::make_unique<HttpClient>(std::move(settings), counts);
  TS_ASSIGN_OR_RETURN(store->service_,
                      store->can_list()
                          ? MakeBucket(store->location_.bucket, aws, options, *store->http_)
                          : MakeWebServer(store->location_, options.token_file));
  return store;
}

ObjectStore::ObjectStore(Location location, bool is_immutable, Caches& caches)
    : location_(std::move(location)), is_immutable_(is_immutable), caches_(caches) {}

ObjectStore::~ObjectStore() = default;

absl::StatusOr<ObjectPage> ObjectStore::List(const std::string& prefix,
                                             const std::string& token) const {
  const absl::Time now = absl::Now();
  absl::StatusOr<ObjectPage> page = service_->List(location_.path + prefix, token);
  if (!page.ok())
    return WithContext(page.status(), "cannot list " + Quote(location_.Describe() + prefix));
  std::erase_if(page->objects, [&](const Object& object) {
    return !object.path.starts_with(location_.path + prefix);
  });
  for (Object& object : page->objects) {
    object.path.erase(0, location_.path.size());
    object.seen_at = now;
    object.shows_changes = is_immutable_ || !object.validator.empty();
  }
  return page;
}

PendingPointer<BlobPointer> ObjectStore::StartOpen(const std::string& path, Portion portion) const {
  return ObjectBlob::StartOpen(*this, path, portion, /*digests_start=*/false);
}

PendingPointer<BlobPointer> ObjectStore::StartProbe(const std::string& path) const {
  return ObjectBlob::StartOpen(*this, path, Portion::First(kBlockBytes),
                               /*digests_start=*/!can_list());
}

std::string ObjectStore::KeyOfDecodedSize(const Object& object) const {
  return absl::StrFormat("%p decoded %s %s", this, object.tag(), object.path);
}

void ObjectStore::RememberDecodedSize(const Object& object) const {
  has_encoded_objects_ = true;
  const auto size = [&](const Cache::Reserve& /*reserve*/) { return object.size; };
  caches_.headers.Get<int64_t>(KeyOfDecodedSize(object), size).IgnoreError();
}

BlobPointer ObjectStore::BlobOf(Object object) const {
  if (const auto size = has_encoded_objects_
                            ? caches_.headers.Find<int64_t>(KeyOfDecodedSize(object))
                            : nullptr) {
    object.size = *size;
    object.is_encoded = true;
  }
  return std::make_shared<const ObjectBlob>(*this, std::move(object));
}

BlobPointer ObjectStore::BlobOfListed(const Object& object) const {
  if (has_encoded_objects_) CacheStarts(std::array{BlobOf(object)});
  return BlobOf(object);
}

void ObjectStore::CacheStarts(std::span<const BlobPointer> blobs) {
  std::vector<ObjectBlob::Block> blocks;
  for (const BlobPointer& blob : blobs) {
    if (blob->description().size > 0)
      blocks.push_back(static_cast<const ObjectBlob&>(*blob).BlockAt(0));
  }
  ObjectBlob::CacheAll(blocks);
}

}  // namespace tensorslice::remote
