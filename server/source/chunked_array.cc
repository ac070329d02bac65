#include "chunked_array.h"

#include <utility>

#include "absl/strings/str_replace.h"

namespace tensorslice::server {
namespace {

// Zarr 2 got a key for its separator late. Before that, a store could nest chunks in folders, and
// nothing in the metadata said so.
bool MayBeNested(const ChunkGrid& grid) {
  return grid.chunking().separator_is_unstated && grid.rank() > 1;
}

std::string NestedPathOf(const ChunkGrid& grid, int64_t chunk) {
  return absl::StrReplaceAll(grid.PathOf(chunk), {{".", "/"}});
}

std::string KeyOfNesting(const ChunkedArray& array) { return array.fingerprint + "is nested"; }

// Asks for a chunk under its flat and its nested name, and remembers which kind the array has.
class EitherFetch final : public Fetch {
 public:
  EitherFetch(const ChunkedArray& array, std::unique_ptr<Fetch> flat, std::unique_ptr<Fetch> nested)
      : array_(array), flat_(std::move(flat)), nested_(std::move(nested)) {}

  bool IsDone() const override { return flat_->IsDone() && nested_->IsDone(); }

  absl::StatusOr<BlobPointer> Await() override {
    absl::Status failure;
    for (const bool is_nested : {false, true}) {
      absl::StatusOr<BlobPointer> file = (is_nested ? nested_ : flat_)->Await();
      failure.Update(file.status());
      if (file.value_or(nullptr) == nullptr) continue;
      array_.resources.headers
          .Get<bool>(
              KeyOfNesting(array_), [](const bool&) { return true; },
              [&](const Cache::Reserve&) { return absl::StatusOr<bool>(is_nested); })
          .IgnoreError();
      return file;
    }
    TS_RETURN_IF_ERROR(failure);
    return nullptr;
  }

 private:
  const ChunkedArray& array_;
  const std::unique_ptr<Fetch> flat_;
  const std::unique_ptr<Fetch> nested_;
};

}  // namespace

absl::StatusOr<BlobPointer> ChunkedArray::OpenFileOf(int64_t chunk) const {
  TS_ASSIGN_OR_RETURN(BlobPointer file, files->Open(grid.PathOf(chunk)));
  if (file != nullptr || !MayBeNested(grid)) return file;
  return files->Open(NestedPathOf(grid, chunk));
}

std::string ChunkedArray::FingerprintOfFileOf(int64_t chunk) const {
  std::string found = files->FingerprintOf(grid.PathOf(chunk));
  if (!found.empty() || !MayBeNested(grid)) return found;
  return files->FingerprintOf(NestedPathOf(grid, chunk));
}

std::unique_ptr<Fetch> ChunkedArray::StartOpeningFileOf(int64_t chunk, Portion portion) const {
  const auto start = [&](bool is_nested) {
    return files->AsRemote()->StartOpen(is_nested ? NestedPathOf(grid, chunk) : grid.PathOf(chunk),
                                        portion);
  };
  if (!MayBeNested(grid)) return start(false);
  if (const auto is_nested = resources.headers.Find<bool>(KeyOfNesting(*this)))
    return start(*is_nested);
  return std::make_unique<EitherFetch>(*this, start(false), start(true));
}

absl::Status ChunkedArray::Blame(int64_t chunk, const Blob& file, const absl::Status& error) const {
  const std::string path = Quote(file.description().path);
  if (files != nullptr && grid.chunking().shardings.empty())
    return WithContext(error, "the chunk " + path);
  return WithContext(error,
                     absl::StrFormat("the chunk %s in %s%s", FormatShape(grid.PositionOf(chunk)),
                                     files != nullptr ? "the shard " : "", path));
}

}  // namespace tensorslice::server
