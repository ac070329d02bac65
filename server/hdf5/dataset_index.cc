#include "dataset_index.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "absl/strings/str_cat.h"
#include "format/parse_once.h"

namespace tensorslice::hdf5 {
namespace {

using format::ChunkPlace;

// A worker gives an empty range for a chunk that was never written.
std::optional<ChunkPlace> IfWritten(const ChunkPlace& place) {
  return place.range.size() > 0 ? std::optional(place) : std::nullopt;
}

absl::StatusOr<std::vector<ChunkPlace>> CheckedPlaces(std::string_view text, int64_t count,
                                                      const format::HeaderSource& file) {
  std::vector<ChunkPlace> places = ValuesIn<ChunkPlace>(text);
  const auto is_range = [](const ChunkPlace& place) {
    return place.range.begin >= 0 && place.range.begin <= place.range.end;
  };
  if (std::ssize(places) != count || !std::ranges::all_of(places, is_range))
    return Error(ErrorReason::kDamagedFile, "libhdf5 gave no places for its chunks");
  for (const ChunkPlace& place : places)
    TS_RETURN_IF_ERROR(file.Require(place.range.begin, place.range.size()));
  return places;
}

// The places of a dataset's chunks that were asked for recently. Thread-safe.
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
  DatasetIndex(WorkerPool& workers, uint64_t address, const Shape& shape, const Shape& chunk_shape)
      : workers_(workers), address_(address), chunk_shape_(chunk_shape) {
    for (size_t axis = 0; axis < shape.size(); ++axis)
      chunk_count_ *=
          counts_.emplace_back(shape[axis] == 0 ? 0 : (shape[axis] - 1) / chunk_shape[axis] + 1);
  }

  absl::Status SetAllPlaces(std::string_view text, const format::HeaderSource& file) {
    TS_RETURN_IF_ERROR(file.Reserve(std::ssize(text)));
    TS_ASSIGN_OR_RETURN(all_places_, CheckedPlaces(text, chunk_count_, file));
    return absl::OkStatus();
  }

  uint64_t id() const override { return address_; }

  absl::StatusOr<std::vector<std::optional<ChunkPlace>>> Locate(
      const Blob& file, std::span<const format::ChunkPosition> chunks,
      Cache& cache) const override {
    std::vector<std::optional<ChunkPlace>> places;
    if (!all_places_.empty()) {
      for (const format::ChunkPosition& chunk : chunks)
        places.push_back(IfWritten(all_places_[NumberOf(chunk)]));
      return places;
    }
    using Owned = std::unique_ptr<KnownPlaces>;
    const auto make = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Owned> {
      TS_RETURN_IF_ERROR(
          reserve(KnownPlaces::kBytesOfAPlace * std::min(KnownPlaces::kMaxPlaces, chunk_count_)));
      return std::make_unique<KnownPlaces>();
    };
    TS_ASSIGN_OR_RETURN(
        const auto known,
        cache.Get<Owned>(absl::StrCat(file.description().fingerprint, " places ", address_), make));
    std::vector<format::ChunkPosition> unknown;
    for (const format::ChunkPosition& chunk : chunks) {
      if (!places.emplace_back((*known)->Find(NumberOf(chunk)))) unknown.push_back(chunk);
    }
    TS_ASSIGN_OR_RETURN(const std::vector<ChunkPlace> answers, AskWorker(file, unknown));
    for (size_t i = 0, answered = 0; i < chunks.size(); ++i) {
      const ChunkPlace place = places[i] ? *places[i] : answers[answered++];
      if (!places[i]) (*known)->Add(NumberOf(chunks[i]), place);
      places[i] = IfWritten(place);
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

  absl::StatusOr<std::vector<ChunkPlace>> AskWorker(
      const Blob& file, std::span<const format::ChunkPosition> chunks) const {
    if (chunks.empty()) return std::vector<ChunkPlace>();
    std::vector<int64_t> question = {static_cast<int64_t>(address_)};
    for (const format::ChunkPosition& chunk : chunks) {
      for (size_t axis = 0; axis < chunk.size(); ++axis)
        question.push_back(chunk[axis] * chunk_shape_[axis]);
    }
    absl::StatusOr<std::vector<ChunkPlace>> places;
    TS_RETURN_IF_ERROR(format::Inspect(file, nullptr, [&](const format::HeaderSource& source) {
      const absl::StatusOr<Answer> answer =
          workers_.Ask({FrameKind::kLocate, AsText<int64_t>(question)}, file, source);
      places = answer.ok() ? CheckedPlaces(
                                 answer->items.empty() ? std::string_view() : answer->items.front(),
                                 std::ssize(chunks), source)
                           : answer.status();
    }));
    if (places.ok()) return places;
    return WithContext(places.status(), "the index of chunks in " + Quote(file.description().path));
  }

  WorkerPool& workers_;
  const uint64_t address_;
  const Shape chunk_shape_;
  Shape counts_;  // Of chunks along each axis.
  int64_t chunk_count_ = 1;
  std::vector<ChunkPlace> all_places_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const format::ChunkIndex>> MakeDatasetIndex(
    WorkerPool& workers, const format::HeaderSource& file, uint64_t address, const Shape& shape,
    const Shape& chunk_shape, std::string_view all_places) {
  auto index = std::make_shared<DatasetIndex>(workers, address, shape, chunk_shape);
  if (!all_places.empty()) TS_RETURN_IF_ERROR(index->SetAllPlaces(all_places, file));
  return index;
}

}  // namespace tensorslice::hdf5
