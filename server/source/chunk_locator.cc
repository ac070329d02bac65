#include "chunk_locator.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace tensorslice::server {
namespace {

// The places of a dataset's chunks that have been asked for of late. It is thread-safe.
class KnownPlaces {
 public:
  static constexpr int64_t kBytesOfAPlace = 64;
  static constexpr int64_t kMaxPlaces = 1 << 16;

  std::optional<hdf5::ChunkPlace> Find(int64_t chunk) const {
    const MutexLock lock(mutex_);
    const auto found = places_.find(chunk);
    return found != places_.end() ? std::optional(found->second) : std::nullopt;
  }

  void Add(int64_t chunk, const hdf5::ChunkPlace& place) const {
    const MutexLock lock(mutex_);
    if (places_.size() == kMaxPlaces) places_.clear();
    places_.emplace(chunk, place);
  }

 private:
  mutable Mutex mutex_;
  mutable std::unordered_map<int64_t, hdf5::ChunkPlace> places_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<std::vector<hdf5::ChunkPlace>> AskHelper(const ChunkedArray& array,
                                                        std::span<const int64_t> chunks) {
  const format::Chunking& chunking = array.grid.chunking();
  const Blob::Description& file = array.container->description();
  std::vector<int64_t> corners;
  for (const int64_t chunk : chunks) {
    const Coordinates position = array.grid.PositionOf(chunk);
    for (size_t axis = 0; axis < position.size(); ++axis)
      corners.push_back(position[axis] * chunking.shape[axis]);
  }
  absl::StatusOr<std::vector<hdf5::ChunkPlace>> places;
  TS_RETURN_IF_ERROR(Inspect(*array.container, nullptr, [&](const format::HeaderSource& source) {
    places = array.resources.hdf5.Locate(file.fingerprint, source, *chunking.hdf5_dataset, corners,
                                         std::ssize(chunks));
  }));
  if (places.ok()) return places;
  return WithContext(places.status(), "the index of chunks in " + Quote(file.path));
}

}  // namespace

void ChunkLocator::TurnTo(int64_t chunk) {
  if (const int64_t number = array_.grid.FileOf(chunk); number != file_.number) file_ = {number};
}

const std::string& ChunkLocator::FingerprintOf(int64_t chunk) {
  TurnTo(chunk);
  if (!file_.fingerprint) file_.fingerprint = array_.FingerprintOfFileOf(chunk);
  return *file_.fingerprint;
}

void ChunkLocator::Adopt(int64_t chunk, BlobPointer file) {
  TurnTo(chunk);
  if (file_.blob == file) return;
  file_ = {file_.number, file != nullptr ? file->description().fingerprint : "", std::move(file)};
}

absl::StatusOr<StoredChunk> ChunkLocator::Locate(int64_t chunk) {
  TurnTo(chunk);
  if (!file_.blob) {
    TS_ASSIGN_OR_RETURN(BlobPointer opened, array_.OpenFileOf(chunk));
    Adopt(chunk, std::move(opened));
  }
  if (*file_.blob == nullptr) return StoredChunk();
  const Blob& blob = **file_.blob;
  const std::vector<format::Sharding>& shardings = array_.grid.chunking().shardings;
  file_.indexes.resize(shardings.size());
  decode::ByteRange place{0, blob.description().size};
  for (size_t level = 0; level < shardings.size(); ++level) {
    auto& [shard, index] = file_.indexes[level];
    if (index == nullptr || shard.begin != place.begin || shard.end != place.end) {
      index = nullptr;
      shard = place;
      const std::string key = absl::StrFormat("%s shard %d %d %d %d", array_.fingerprint,
                                              file_.number, level, shard.begin, shard.end);
      const auto read = [&](const format::HeaderSource& file) {
        return decode::ShardIndex::Read(file, place, shardings[level]);
      };
      TS_ASSIGN_OR_RETURN(index,
                          ParseOnce<decode::ShardIndex>(array_.resources.headers, key, blob, read));
    }
    const auto found = index->Find(array_.grid.EntryOf(chunk, level));
    if (!found.ok()) return array_.Blame(chunk, blob, found.status());
    if (!*found) return StoredChunk();
    place = **found;
  }
  return StoredChunk{*file_.blob, place};
}

absl::StatusOr<std::vector<StoredChunk>> LocateInContainer(const ChunkedArray& array,
                                                           std::span<const int64_t> chunks) {
  using Owned = std::unique_ptr<KnownPlaces>;
  const auto make = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Owned> {
    TS_RETURN_IF_ERROR(reserve(KnownPlaces::kBytesOfAPlace *
                               std::min(KnownPlaces::kMaxPlaces, array.grid.chunk_count())));
    return std::make_unique<KnownPlaces>();
  };
  TS_ASSIGN_OR_RETURN(const auto known,
                      array.resources.headers.Get<Owned>(
                          array.fingerprint + "places", [](const Owned&) { return true; }, make));
  std::vector<std::optional<hdf5::ChunkPlace>> places;
  std::vector<int64_t> unknown;
  for (const int64_t chunk : chunks) {
    if (!places.emplace_back((*known)->Find(chunk))) unknown.push_back(chunk);
  }
  std::vector<hdf5::ChunkPlace> answers;
  if (!unknown.empty()) {
    TS_ASSIGN_OR_RETURN(answers, AskHelper(array, unknown));
  }
  std::vector<StoredChunk> stored(chunks.size());
  for (size_t i = 0, answered = 0; i < chunks.size(); ++i) {
    if (!places[i]) (*known)->Add(chunks[i], places[i].emplace(answers[answered++]));
    if (const auto [offset, bytes, skipped_codecs] = *places[i]; offset >= 0)
      stored[i] = {array.container, {offset, offset + bytes}, skipped_codecs};
  }
  return stored;
}

}  // namespace tensorslice::server
