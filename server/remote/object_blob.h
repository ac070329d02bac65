#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "http_client.h"
#include "remote/object_store.h"

namespace tensorslice::remote {

// Small reads, which are those of headers, go through blocks in the cache. A reader that goes on in
// order gets larger ones.
class ObjectStore::ObjectBlob final : public server::RemoteBlob {
 public:
  struct Block {
    const ObjectBlob* blob;
    ElementRange range;
  };

  // `held` may be null.
  ObjectBlob(const ObjectStore& store, Object object, std::shared_ptr<const HttpResponse> held);

  // Brings the blocks into the cache, all at once. A failure is left for their readers to meet.
  static void CacheAll(std::span<const Block> blocks);

  Block BlockAt(int64_t offset, int64_t block_bytes = kBlockBytes) const;

  const Description& description() const override { return description_; }
  std::unique_ptr<server::Fetch> StartFetch(ElementRange range) const override;
  std::span<const std::byte> Held(ElementRange range) const override;
  absl::Status ReadAt(int64_t offset, std::span<std::byte> out,
                      const std::stop_token& stop) const override;
  void Anticipate(std::span<const int64_t> offsets) const override;

 private:
  using Bytes = std::shared_ptr<const std::vector<std::byte>>;

  server::Cache& CacheFor(ElementRange block) const;
  std::string KeyOf(ElementRange block) const;
  Bytes FindBlock(ElementRange block) const;

  // `fetch` may be null.
  absl::StatusOr<Bytes> LoadBlock(ElementRange block, server::Fetch* fetch) const;

  // Returns the block from which to read at `offset`.
  ElementRange ChooseBlock(int64_t offset) const;

  const ObjectStore& store_;
  const Object object_;
  const Description description_;
  const std::shared_ptr<const HttpResponse> held_;
};

class ObjectStore::ObjectFetch final : public server::Fetch {
 public:
  // If it `is_pinned`, any other state than `object`'s is an error. Otherwise only the path counts.
  ObjectFetch(const ObjectStore& store, Object object, bool is_pinned, server::Portion portion);

  bool IsDone() const override { return call_.IsDone(); }
  absl::StatusOr<server::BlobPointer> Await() override;

 private:
  absl::StatusOr<HttpRequest> RequestFor(server::Portion portion) const;
  absl::StatusOr<server::BlobPointer> BlobFrom(std::shared_ptr<const HttpResponse> response) const;

  const ObjectStore& store_;
  const Object object_;
  const bool is_pinned_;
  const HttpClient::Call call_;
  server::BlobPointer blob_;
};

}  // namespace tensorslice::remote
