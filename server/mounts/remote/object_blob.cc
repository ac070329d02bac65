#include "object_blob.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "absl/time/clock.h"
#include "http_client.h"
#include "service.h"
#include "storage/derived_blob.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::remote {
namespace {

constexpr int64_t kLargeBlockBytes = int64_t{2} << 20U;

std::string StateOf(const Object& object) {
  return absl::StrFormat("%d %s", object.size, object.tag());
}

Blob::Description Describe(const ObjectStore& store, const Object& object) {
  const std::string state = StateOf(object) + object.start_digest;
  return {
      object.path,
      object.size,
      Digest(std::as_bytes(std::span(state))),
      absl::StrFormat("%p %d:%s %d:%s %d ", &store, state.size(), state, object.path.size(),
                      object.path, object.shows_changes ? 0 : absl::ToUnixNanos(object.seen_at)),
      !object.shows_changes,
      object.arrived_at};
}

// What a request has found.
struct Answer {
  std::optional<Object> object;  // No value if it is missing, or fails the request's condition.
  FetchedBytes bytes;
};

}  // namespace

class ObjectStore::ObjectRequest final : public Pending<Answer> {
 public:
  // `known` has the path. If it has a strong tag, the object must still have that.
  ObjectRequest(const ObjectStore& store, Object known, Portion portion, bool digests_start)
      : store_(store),
        known_(std::move(known)),
        digests_start_(digests_start),
        call_(*store.service_, *store.http_, [this, portion] { return HttpRequestFor(portion); }) {}

  bool IsDone() const override { return call_.IsDone(); }

 private:
  absl::StatusOr<HttpRequest> HttpRequestFor(Portion portion) const {
    TS_ASSIGN_OR_RETURN(
        HttpRequest request,
        store_.service_->RequestFor(store_.location_.path + known_.path, known_.target));
    request.portion = portion;
    request.decodes = known_.is_encoded;
    if (const std::string& tag = known_.validator; tag.starts_with('"') && Escape(tag) == tag)
      request.headers.push_back("If-Match: " + tag);
    return request;
  }

  absl::StatusOr<Answer> AwaitOnce() override {
    constexpr int kPreconditionFailed = 412;
    constexpr int kRangeNotSatisfiable = 416;  // An empty file has no range at all.
    const auto answered = call_.Await();
    absl::Status error = answered.status();
    if (answered.ok()) {
      const HttpResponse& response = **answered;
      if (response.is_success()) {
        return Answer{ObjectIn(response),
                      {ByteRange{0, response.body_bytes}.ShiftedBy(response.offset),
                       response.body().data(), *answered}};
      }
      if (response.status == kRangeNotSatisfiable) return Answer{Object{known_.path}};
      if (response.status == kPreconditionFailed) return Answer();
      error = store_.service_->ErrorOf(response);
      if (absl::IsNotFound(error)) return Answer();
    }
    return WithContext(error, "cannot read " + Quote(store_.location_.Describe() + known_.path));
  }

  // HTTP's times are in whole seconds, and nginx and others make their ETags of them. A bucket's
  // tags come from the bytes, and only a bucket's times are beyond a writer's reach.
  Object ObjectIn(const HttpResponse& response) const {
    constexpr absl::Duration kCoarseness = absl::Seconds(2);
    Object found{known_.path, response.file_bytes, response.validator, started_at_};
    found.is_encoded = response.is_decoded;
    found.target = response.last_url;
    const bool is_young = !store_.can_list() && response.age && *response.age < kCoarseness;
    found.shows_changes = store_.is_immutable_ || (!found.validator.empty() && !is_young);
    if (store_.can_list() && response.age)
      found.written_by = absl::Now() - *response.age + kCoarseness;
    if (digests_start_)
      found.start_digest =
          Digest(response.body().first(std::min(kBlockBytes, response.body_bytes)));
    return found;
  }

  const ObjectStore& store_;
  const Object known_;
  const bool digests_start_;
  const absl::Time started_at_ = absl::Now();
  ServiceCall call_;
};

ObjectStore::ObjectBlob::ObjectBlob(const ObjectStore& store, Object object)
    : store_(store), object_(std::move(object)), description_(Describe(store, object_)) {}

PendingPointer<BlobPointer> ObjectStore::ObjectBlob::StartOpen(const ObjectStore& store,
                                                               const std::string& path,
                                                               Portion portion,
                                                               bool digests_start) {
  const auto make_blob = [&store](const Answer& answer) -> BlobPointer {
    if (!answer.object) return nullptr;
    return std::make_shared<const FetchedBlob>(store.BlobOf(*answer.object), answer.bytes);
  };
  return Converted<BlobPointer, Answer>(
      std::make_shared<ObjectRequest>(store, Object{path}, portion, digests_start), make_blob);
}

// A target may have expired, or have had the file moved away. Whatever is wrong, the next try goes
// to the one that another request has found since, or else to the service.
PendingPointer<FetchedBytes> ObjectStore::ObjectBlob::StartFetch(ByteRange range) const {
  const std::string tried = target();
  if (tried.empty()) return StartFetchFrom("", range);
  const PendingPointer<FetchedBytes> first = StartFetchFrom(tried, range);
  return WithFallback(first, [this, first, tried, range] {
    absl::Status refusal = first->Await().status();
    std::string refused = tried;
    if (const std::string newer = target(); newer != tried && !newer.empty()) {
      auto fetched = StartFetchFrom(refused = newer, range)->Await();
      if (fetched.ok()) return fetched;
      refusal = fetched.status();
    }
    auto fetched = StartFetchFrom("", range)->Await();
    // A target that is refused when it is new works only right after its redirect.
    if (fetched.ok() && absl::IsPermissionDenied(refusal) &&
        (refused != tried || refused == target()))
      store_.keeps_targets_ = false;
    return fetched;
  });
}

std::string ObjectStore::ObjectBlob::target() const {
  const MutexLock lock(mutex_);
  return store_.keeps_targets_ ? target_ : "";
}

// Only the service can tell that the path still leads to this state.
PendingPointer<FetchedBytes> ObjectStore::ObjectBlob::StartFetchFrom(const std::string& url,
                                                                     ByteRange range) const {
  const bool digests_start = !object_.start_digest.empty() && range.Contains(BlockAt(0).range);
  const auto check = [this, range, digests_start, asks_service = url.empty()](
                         const Answer& answer) -> absl::StatusOr<FetchedBytes> {
    const std::optional<Object>& found = answer.object;
    if (found && StateOf(*found) == StateOf(object_) && answer.bytes.range.Contains(range) &&
        (!digests_start || found->start_digest == object_.start_digest)) {
      const MutexLock lock(mutex_);
      if (asks_service && found->seen_at > confirmed_at_) {
        confirmed_at_ = found->seen_at;
        target_ = found->target;
      }
      return answer.bytes.Narrowed(range);
    }
    if (found && store_.can_list() && found->tag() == object_.tag() && found->size != object_.size)
      store_.RememberDecodedSize(*found);
    if (asks_service) store_.last_replacement_ = absl::ToUnixNanos(absl::Now());
    return Error(ErrorReason::kSourceChanged,
                 "cannot read %s: it was replaced or removed since it was looked up; try again",
                 Quote(store_.location_.Describe() + object_.path));
  };
  Object known = object_;
  known.target = url;
  return Converted<FetchedBytes, Answer>(
      std::make_shared<ObjectRequest>(store_, std::move(known), Portion::Of(range), digests_start),
      check);
}

// Where a change may not show in the validator, only the first block itself is evidence.
absl::Status ObjectStore::ObjectBlob::ConfirmSince(absl::Time time) const {
  if (store_.is_immutable_ || object_.size == 0) return absl::OkStatus();
  if (const MutexLock lock(mutex_); object_.shows_changes && confirmed_at_ >= time)
    return absl::OkStatus();
  return StartFetchFrom("", object_.start_digest.empty() ? ByteRange{0, 1} : BlockAt(0).range)
      ->Await()
      .status();
}

absl::Status ObjectStore::ObjectBlob::ReadAt(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ByteRange block = std::ssize(out) > 8 * kBlockBytes
                                ? BlockAt(offset, kLargeBlockBytes).range
                                : ChooseBlock(offset);
    TS_ASSIGN_OR_RETURN(const Bytes bytes, LoadBlock(block, nullptr));
    const int64_t count = std::min(block.end - offset, std::ssize(out));
    std::copy_n(bytes->begin() + (offset - block.begin), count, out.begin());
    offset += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

void ObjectStore::ObjectBlob::Anticipate(std::span<const int64_t> offsets) const {
  constexpr int64_t kFewBytes = 512;
  std::set<int64_t> numbers;
  for (const int64_t offset : offsets) {
    if (offset < 0 || offset >= object_.size) continue;
    numbers.insert(
        {offset / kBlockBytes, std::min(offset + kFewBytes, object_.size - 1) / kBlockBytes});
  }
  std::vector<Block> blocks;
  for (const int64_t number : numbers) {
    // More would only push the first out of the cache.
    if (std::ssize(blocks) * kBlockBytes > store_.caches_.headers.capacity_bytes() / 4) break;
    blocks.push_back(BlockAt(number * kBlockBytes));
  }
  CacheAll(blocks);
}

void ObjectStore::ObjectBlob::CacheAll(std::span<const Block> blocks) {
  constexpr size_t kMaxAtOnce = 128;
  for (size_t count = 0; !blocks.empty(); blocks = blocks.subspan(count)) {
    count = std::min(blocks.size(), kMaxAtOnce);
    std::vector<PendingPointer<FetchedBytes>> fetches;
    for (const auto& [blob, range] : blocks.first(count))
      fetches.push_back(blob->FindBlock(range) != nullptr ? nullptr : blob->StartFetch(range));
    for (size_t i = 0; i < count; ++i) {
      if (!blocks[i].blob->LoadBlock(blocks[i].range, fetches[i]).ok()) return;
    }
  }
}

ObjectStore::ObjectBlob::Block ObjectStore::ObjectBlob::BlockAt(int64_t offset,
                                                                int64_t block_bytes) const {
  const int64_t begin = offset / block_bytes * block_bytes;
  return {this, {begin, begin + std::min(block_bytes, object_.size - begin)}};
}

ByteRange ObjectStore::ObjectBlob::ChooseBlock(int64_t offset) const {
  constexpr int64_t kBlocksInOrder = 8;
  const auto is_cached = [&](int64_t at, int64_t block_bytes) {
    return at >= 0 && FindBlock(BlockAt(at, block_bytes).range) != nullptr;
  };
  int64_t before = 0;
  while (before < kBlocksInOrder && is_cached(offset - (before + 1) * kBlockBytes, kBlockBytes))
    ++before;
  const bool is_large = !is_cached(offset, kBlockBytes) &&
                        (before == kBlocksInOrder || is_cached(offset, kLargeBlockBytes) ||
                         is_cached(offset - kBlockBytes, kLargeBlockBytes));
  return BlockAt(offset, is_large ? kLargeBlockBytes : kBlockBytes).range;
}

Cache& ObjectStore::ObjectBlob::CacheFor(ByteRange block) const {
  return block.size() > kBlockBytes ? store_.caches_.chunks : store_.caches_.headers;
}

std::string ObjectStore::ObjectBlob::KeyOf(ByteRange block) const {
  return absl::StrFormat("%sbytes %d %d", description_.fingerprint, block.begin, block.end);
}

ObjectStore::ObjectBlob::Bytes ObjectStore::ObjectBlob::FindBlock(ByteRange block) const {
  return CacheFor(block).Find<std::vector<std::byte>>(KeyOf(block));
}

absl::StatusOr<ObjectStore::ObjectBlob::Bytes> ObjectStore::ObjectBlob::LoadBlock(
    ByteRange block, PendingPointer<FetchedBytes> fetch) const {
  using Vector = std::vector<std::byte>;
  const auto load = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Vector> {
    TS_RETURN_IF_ERROR(reserve(block.size()));
    if (fetch == nullptr) fetch = StartFetch(block);
    TS_ASSIGN_OR_RETURN(const FetchedBytes fetched, fetch->Await());
    return Vector(fetched.bytes().begin(), fetched.bytes().end());
  };
  return CacheFor(block).Get<Vector>(KeyOf(block), load);
}

}  // namespace tensorslice::remote
