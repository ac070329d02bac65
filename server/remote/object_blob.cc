#include "object_blob.h"

#include <algorithm>
#include <set>

#include "absl/time/clock.h"
#include "service.h"
#include "tensorslice/internal/bytes.h"

namespace tensorslice::remote {
namespace {

constexpr int64_t kLargeBlockBytes = int64_t{2} << 20U;

// A listing and a response may differ in their quotes, and a proxy may weaken a tag.
std::string_view CoreOf(std::string_view validator) {
  if (validator.starts_with("W/")) validator.remove_prefix(2);
  return validator.starts_with('"') ? validator.substr(1, validator.size() - 2) : validator;
}

std::string StateOf(const Object& object) {
  return absl::StrFormat("%d %s", object.size, CoreOf(object.validator));
}

server::Blob::Description Describe(const ObjectStore& store, const Object& object) {
  const std::string state = StateOf(object) + object.start_digest;
  return {
      object.path, object.size, server::Digest(std::as_bytes(std::span(state))),
      absl::StrFormat("%p %d:%s %d:%s %d ", &store, state.size(), state, object.path.size(),
                      object.path, object.shows_changes ? 0 : absl::ToUnixNanos(object.seen_at))};
}

}  // namespace

ObjectStore::ObjectBlob::ObjectBlob(const ObjectStore& store, std::shared_ptr<State> state,
                                    std::shared_ptr<const HttpResponse> held)
    : store_(store),
      state_(std::move(state)),
      description_(Describe(store, object())),
      held_(std::move(held)) {}

std::unique_ptr<server::Fetch> ObjectStore::ObjectBlob::StartFetch(ElementRange range) const {
  return std::make_unique<ObjectFetch>(store_, state_, range);
}

// Where a change may not show in the validator, only the first block itself is evidence.
absl::Status ObjectStore::ObjectBlob::ConfirmSince(absl::Time time) const {
  if (store_.is_immutable_ || object().size == 0) return absl::OkStatus();
  if (const MutexLock lock(state_->mutex); object().shows_changes && state_->confirmed_at >= time)
    return absl::OkStatus();
  const ElementRange evidence =
      object().start_digest.empty() ? ElementRange{0, 1} : BlockAt(0).range;
  return StartFetch(evidence)->Await().status();
}

std::span<const std::byte> ObjectStore::ObjectBlob::Held(ElementRange range) const {
  if (held_ == nullptr || range.begin < held_->offset ||
      range.end > held_->offset + held_->body_bytes)
    return {};
  return held_->body().subspan(range.begin - held_->offset, range.size());
}

absl::Status ObjectStore::ObjectBlob::ReadAt(int64_t offset, std::span<std::byte> out,
                                             const std::stop_token& /*stop*/) const {
  if (const auto held = Held({offset, offset + std::ssize(out)}); held.size() == out.size()) {
    CopyBytes(held, out.data());
    return absl::OkStatus();
  }
  while (!out.empty()) {
    const ElementRange block = std::ssize(out) > 8 * kBlockBytes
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
    if (offset < 0 || offset >= object().size) continue;
    numbers.insert(
        {offset / kBlockBytes, std::min(offset + kFewBytes, object().size - 1) / kBlockBytes});
  }
  std::vector<Block> blocks;
  for (const int64_t number : numbers) {
    // More would only push the first out of the cache.
    if (std::ssize(blocks) * kBlockBytes > store_.resources_.headers.capacity_bytes() / 4) break;
    blocks.push_back(BlockAt(number * kBlockBytes));
  }
  CacheAll(blocks);
}

void ObjectStore::ObjectBlob::CacheAll(std::span<const Block> blocks) {
  constexpr size_t kMaxAtOnce = 128;
  for (size_t count = 0; !blocks.empty(); blocks = blocks.subspan(count)) {
    count = std::min(blocks.size(), kMaxAtOnce);
    std::vector<std::unique_ptr<server::Fetch>> fetches;
    for (const auto& [blob, range] : blocks.first(count)) {
      const bool is_here = blob->FindBlock(range) != nullptr || !blob->Held(range).empty();
      fetches.push_back(is_here ? nullptr : blob->StartFetch(range));
    }
    for (size_t i = 0; i < count; ++i) {
      if (!blocks[i].blob->LoadBlock(blocks[i].range, fetches[i].get()).ok()) return;
    }
  }
}

ObjectStore::ObjectBlob::Block ObjectStore::ObjectBlob::BlockAt(int64_t offset,
                                                                int64_t block_bytes) const {
  const int64_t begin = offset / block_bytes * block_bytes;
  return {this, {begin, begin + std::min(block_bytes, object().size - begin)}};
}

ElementRange ObjectStore::ObjectBlob::ChooseBlock(int64_t offset) const {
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

server::Cache& ObjectStore::ObjectBlob::CacheFor(ElementRange block) const {
  return block.size() > kBlockBytes ? store_.resources_.chunks : store_.resources_.headers;
}

std::string ObjectStore::ObjectBlob::KeyOf(ElementRange block) const {
  return absl::StrFormat("%sbytes %d %d", description_.fingerprint, block.begin, block.end);
}

ObjectStore::ObjectBlob::Bytes ObjectStore::ObjectBlob::FindBlock(ElementRange block) const {
  return CacheFor(block).Find<std::vector<std::byte>>(KeyOf(block));
}

absl::StatusOr<ObjectStore::ObjectBlob::Bytes> ObjectStore::ObjectBlob::LoadBlock(
    ElementRange block, server::Fetch* fetch) const {
  using Vector = std::vector<std::byte>;
  const auto load = [&](const server::Cache::Reserve& reserve) -> absl::StatusOr<Vector> {
    TS_RETURN_IF_ERROR(reserve(block.size()));
    if (const auto held = Held(block); !held.empty()) return Vector(held.begin(), held.end());
    TS_ASSIGN_OR_RETURN(const auto fetched,
                        fetch != nullptr ? fetch->Await() : StartFetch(block)->Await());
    const auto bytes = fetched->AsRemote()->Held(block);
    return Vector(bytes.begin(), bytes.end());
  };
  return CacheFor(block).Get<Vector>(KeyOf(block), [](const Vector&) { return true; }, load);
}

ObjectStore::ObjectFetch::ObjectFetch(const ObjectStore& store, std::string path,
                                      server::Portion portion, bool digests_start)
    : store_(store),
      path_(std::move(path)),
      digests_start_(digests_start),
      call_(store.http_->Start(RequestFor(portion))) {}

ObjectStore::ObjectFetch::ObjectFetch(const ObjectStore& store, std::shared_ptr<State> pinned,
                                      ElementRange range)
    : store_(store),
      path_(pinned->object.path),
      pinned_(std::move(pinned)),
      digests_start_(!pinned_->object.start_digest.empty() && range.begin == 0 &&
                     range.end >= std::min(kBlockBytes, pinned_->object.size)),
      call_(store.http_->Start(RequestFor(server::Portion::Of(range)))) {}

absl::StatusOr<HttpRequest> ObjectStore::ObjectFetch::RequestFor(server::Portion portion) const {
  TS_ASSIGN_OR_RETURN(HttpRequest request,
                      store_.service_->RequestFor(store_.location_.path + path_));
  request.portion = portion;
  // Only a strong tag can match. BlobFrom catches any other change.
  const std::string tag = pinned_ != nullptr ? pinned_->object.validator : "";
  if (tag.starts_with('"') && Escape(tag) == tag) request.headers.push_back("If-Match: " + tag);
  return request;
}

// HTTP's times are in whole seconds, and nginx and others make their ETags of them. A bucket's tags
// come from the bytes, and only a bucket's times are beyond a writer's reach.
Object ObjectStore::ObjectFetch::ObjectIn(const HttpResponse& response) const {
  constexpr absl::Duration kCoarseness = absl::Seconds(2);
  Object found{path_, response.file_bytes, response.validator, started_at_};
  const bool is_young = !store_.can_list() && response.age && *response.age < kCoarseness;
  found.shows_changes = store_.is_immutable_ || (!found.validator.empty() && !is_young);
  if (store_.can_list() && response.age)
    found.written_by = absl::Now() - *response.age + kCoarseness;
  if (digests_start_)
    found.start_digest =
        server::Digest(response.body().first(std::min(kBlockBytes, response.body_bytes)));
  return found;
}

bool ObjectStore::ObjectFetch::IsPinnedState(const Object& found) const {
  return StateOf(found) == StateOf(pinned_->object) &&
         (!digests_start_ || found.start_digest == pinned_->object.start_digest);
}

absl::StatusOr<server::BlobPointer> ObjectStore::ObjectFetch::Await() {
  if (blob_ != nullptr) return blob_;
  const auto response = call_.Await();
  const absl::StatusOr<server::BlobPointer> blob =
      response.ok() ? BlobFrom(*response) : response.status();
  if (blob.ok()) return blob_ = *blob;
  return WithContext(blob.status(), "cannot read " + Quote(store_.location_.Describe() + path_));
}

absl::StatusOr<server::BlobPointer> ObjectStore::ObjectFetch::BlobFrom(
    std::shared_ptr<const HttpResponse> response) const {
  constexpr int kPreconditionFailed = 412;
  constexpr int kRangeNotSatisfiable = 416;  // An empty file has no range at all.
  if (response->is_success()) {
    Object found = ObjectIn(*response);
    if (pinned_ == nullptr) {
      return std::make_shared<const ObjectBlob>(store_, std::make_shared<State>(std::move(found)),
                                                std::move(response));
    }
    if (IsPinnedState(found)) {
      const MutexLock lock(pinned_->mutex);
      pinned_->confirmed_at = std::max(pinned_->confirmed_at, started_at_);
      return std::make_shared<const ObjectBlob>(store_, pinned_, std::move(response));
    }
  } else if (response->status == kRangeNotSatisfiable) {
    if (pinned_ == nullptr) return store_.BlobOf({path_});
  } else if (response->status != kPreconditionFailed) {
    absl::Status error = store_.service_->ErrorOf(*response);
    if (!absl::IsNotFound(error)) return error;
    if (pinned_ == nullptr) return nullptr;
  }
  store_.last_surprise_ = absl::ToUnixNanos(absl::Now());
  return Error(ErrorReason::kSourceChanged,
               "it was replaced or removed since it was looked up; try again");
}

}  // namespace tensorslice::remote
