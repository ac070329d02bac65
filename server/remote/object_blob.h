#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "http_client.h"
#include "remote/object_store.h"

namespace tensorslice::remote {

// One state of a file, which the blobs and the fetches that come of one another share.
struct ObjectStore::State {
  explicit State(Object found) : object(std::move(found)), confirmed_at(object.seen_at) {}

  const Object object;
  Mutex mutex;
  absl::Time confirmed_at
      ABSL_GUARDED_BY(mutex);  // The latest request that found it was made then.
};

// Small reads, which are those of headers, go through blocks in the cache. A reader that goes on in
// order gets larger ones.
class ObjectStore::ObjectBlob final : public server::RemoteBlob {
 public:
  struct Block {
    const ObjectBlob* blob;
    ElementRange range;
  };

  // `held` may be null.
  ObjectBlob(const ObjectStore& store, std::shared_ptr<State> state,
             std::shared_ptr<const HttpResponse> held);

  // Brings the blocks into the cache, all at once. A failure is left for their readers to meet.
  static void CacheAll(std::span<const Block> blocks);

  Block BlockAt(int64_t offset, int64_t block_bytes = kBlockBytes) const;

  const Object& object() const { return state_->object; }

  const Description& description() const override { return description_; }
  absl::Status ConfirmSince(absl::Time time) const override;
  absl::Time written_by() const override { return object().written_by; }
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
  const std::shared_ptr<State> state_;
  const Description description_;
  const std::shared_ptr<const HttpResponse> held_;
};

class ObjectStore::ObjectFetch final : public server::Fetch {
 public:
  // Asks for a file in whatever state it is.
  ObjectFetch(const ObjectStore& store, std::string path, server::Portion portion,
              bool digests_start);

  // Asks for a file in the `pinned` state. Any other is an error.
  ObjectFetch(const ObjectStore& store, std::shared_ptr<State> pinned, ElementRange range);

  bool IsDone() const override { return call_.IsDone(); }
  absl::StatusOr<server::BlobPointer> Await() override;

 private:
  absl::StatusOr<HttpRequest> RequestFor(server::Portion portion) const;
  Object ObjectIn(const HttpResponse& response) const;
  bool IsPinnedState(const Object& found) const;
  absl::StatusOr<server::BlobPointer> BlobFrom(std::shared_ptr<const HttpResponse> response) const;

  const ObjectStore& store_;
  const std::string path_;
  const std::shared_ptr<State> pinned_;
  const bool digests_start_;
  const absl::Time started_at_ = absl::Now();
  const HttpClient::Call call_;
  server::BlobPointer blob_;
};

}  // namespace tensorslice::remote
