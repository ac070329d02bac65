#include "dataset_index.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "absl/strings/str_cat.h"
#include "format/parse_once.h"

namespace tensorslice::hdf5 {
namespace {

// The places of a dataset's chunks that have been asked for of late. It is thread-safe.
class KnownPlaces {
 public:
  static constexpr int64_t kBytesOfAPlace = 64;
  static constexpr int64_t kMaxPlaces = 1 << 16;

  std::optional<ChunkPlace> Find(int64_t chunk) const {
    const MutexLock lock(mutex_);
    const auto found = places_.find(chunk);
    return found != places_.end() ? std::optional(found->second) : std::nullopt;
  }

  void Add(int64_t chunk, const ChunkPlace& place) const {
    const MutexLock lock(mutex_);
    if (places_.size() == kMaxPlaces) places_.clear();
    places_.emplace(chunk, place);
  }

 private:
  mutable Mutex mutex_;
  mutable std::unordered_map<int64_t, ChunkPlace> places_ ABSL_GUARDED_BY(mutex_);
};

class DatasetIndex final : public format::ChunkIndex {
 public:
  DatasetIndex(Reader& reader, uint64_t address, const Shape& shape, const Shape& chunk_shape)
      : reader_(reader), address_(address), chunk_shape_(chunk_shape) {
    for (size_t axis = 0; axis < shape.size(); ++axis)
      chunk_count_ *=
          counts_.emplace_back(shape[axis] == 0 ? 0 : (shape[axis] - 1) / chunk_shape[axis] + 1);
  }

  uint64_t id() const override { return address_; }

  absl::StatusOr<std::vector<std::optional<format::ChunkPlace>>> Locate(
      const Blob& file, std::span<const format::ChunkPosition> chunks,
      Cache& cache) const override {
    using Owned = std::unique_ptr<KnownPlaces>;
    const auto make = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Owned> {
      TS_RETURN_IF_ERROR(
          reserve(KnownPlaces::kBytesOfAPlace * std::min(KnownPlaces::kMaxPlaces, chunk_count_)));
      return std::make_unique<KnownPlaces>();
    };
    TS_ASSIGN_OR_RETURN(
        const auto known,
        cache.Get<Owned>(absl::StrCat(file.description().fingerprint, " places ", address_), make));
    std::vector<std::optional<ChunkPlace>> found;
    std::vector<format::ChunkPosition> unknown;
    for (const format::ChunkPosition& chunk : chunks) {
      if (!found.emplace_back((*known)->Find(NumberOf(chunk)))) unknown.push_back(chunk);
    }
    TS_ASSIGN_OR_RETURN(const std::vector<ChunkPlace> answers, AskHelper(file, unknown));
    std::vector<std::optional<format::ChunkPlace>> places(chunks.size());
    for (size_t i = 0, answered = 0; i < chunks.size(); ++i) {
      if (!found[i]) (*known)->Add(NumberOf(chunks[i]), found[i].emplace(answers[answered++]));
      if (const auto [offset, bytes, skipped_codecs] = *found[i]; offset >= 0)
        places[i] = {{offset, offset + bytes}, skipped_codecs};
    }
    return places;
  }

 private:
  int64_t NumberOf(const format::ChunkPosition& chunk) const {
    int64_t number = 0;
    for (size_t axis = 0; axis < chunk.size(); ++axis)
      number = number * counts_[axis] + chunk[axis];
    return number;
  }

  absl::StatusOr<std::vector<ChunkPlace>> AskHelper(
      const Blob& file, std::span<const format::ChunkPosition> chunks) const {
    if (chunks.empty()) return std::vector<ChunkPlace>();
    std::vector<int64_t> corners;
    for (const format::ChunkPosition& chunk : chunks) {
      for (size_t axis = 0; axis < chunk.size(); ++axis)
        corners.push_back(chunk[axis] * chunk_shape_[axis]);
    }
    absl::StatusOr<std::vector<ChunkPlace>> places;
    TS_RETURN_IF_ERROR(format::Inspect(file, nullptr, [&](const format::HeaderSource& source) {
      places = reader_.Locate(file.description().fingerprint, source, address_, corners,
                              std::ssize(chunks));
    }));
    if (places.ok()) return places;
    return WithContext(places.status(), "the index of chunks in " + Quote(file.description().path));
  }

  Reader& reader_;
  const uint64_t address_;
  const Shape chunk_shape_;
  Shape counts_;  // Of chunks along each axis.
  int64_t chunk_count_ = 1;
};

}  // namespace

std::shared_ptr<const format::ChunkIndex> MakeDatasetIndex(Reader& reader, uint64_t address,
                                                           const Shape& shape,
                                                           const Shape& chunk_shape) {
  return std::make_shared<const DatasetIndex>(reader, address, shape, chunk_shape);
}

}  // namespace tensorslice::hdf5
