#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "remote/object_store.h"

namespace tensorslice::remote {

// One state of an object. Its reads fail once the object has been replaced.
//
// Small reads, which are those of headers, go through blocks in the cache. A reader that goes on in
// order gets larger blocks.
class ObjectStore::ObjectBlob final : public Blob {
 public:
  struct Block {
    const ObjectBlob* blob;
    ByteRange range;
  };

  ObjectBlob(const ObjectStore& store, Object object);

  static PendingPointer<BlobPointer> StartOpen(const ObjectStore& store, const std::string& path,
                                               Portion portion, bool digests_start);

  // Brings the blocks into the cache, all at once. A failure is left for their readers to meet.
  static void CacheAll(std::span<const Block> blocks);

  Block BlockAt(int64_t offset, int64_t block_bytes = kBlockBytes) const;

  const Description& description() const override { return description_; }
  absl::Status ReadAt(int64_t offset, std::span<std::byte> out) const override;
  PendingPointer<FetchedBytes> StartFetch(ByteRange range) const override;
  void Anticipate(std::span<const int64_t> offsets) const override;
  absl::Status ConfirmSince(absl::Time time) const override;
  absl::Time written_by() const override { return object_.written_by; }
  bool is_far() const override { return true; }

 private:
  using Bytes = std::shared_ptr<const std::vector<std::byte>>;

  std::string target() const;

  // With no `url`, the request goes to the service itself.
  PendingPointer<FetchedBytes> StartFetchFrom(const std::string& url, ByteRange range) const;

  Cache& CacheFor(ByteRange block) const;
  std::string KeyOf(ByteRange block) const;
  Bytes FindBlock(ByteRange block) const;

  // `fetch` may be null.
  absl::StatusOr<Bytes> LoadBlock(ByteRange block, PendingPointer<FetchedBytes> fetch) const;

  // Returns the block from which to read at `offset`.
  ByteRange ChooseBlock(int64_t offset) const;

  const ObjectStore& store_;
  const Object object_;
  const Description description_;
  mutable Mutex mutex_;
  // When the latest request that found this state was made.
  mutable absl::Time confirmed_at_ ABSL_GUARDED_BY(mutex_) = object_.seen_at;
  mutable std::string target_ ABSL_GUARDED_BY(mutex_) = object_.target;  // Where that request led.
};

}  // namespace tensorslice::remote
