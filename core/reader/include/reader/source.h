// An array that is open for reading: a grid of cells, and the files that those lie in.
//
// A chunked array's cells are its chunks, and views of it count its scalars in row-major order. A
// flat array is one cell with no codec, and views of it count that cell's bytes. If the cell is
// mapped and in memory, kernels read it as it is. Otherwise it is read in *blocks*, which cut its
// bytes evenly, and of which only the needed spans are fetched. A join's cells are boxes of other
// arrays (join.h), and views of it count scalars too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "budget/admission.h"
#include "budget/demand.h"
#include "format/stored_tensor.h"
#include "reader/grid.h"
#include "storage/blob.h"
#include "storage/caches.h"
#include "tensorslice/plan.h"
#include "tensorslice/tensor.h"

namespace tensorslice {

class Join;

// What a name leads to.
struct StoredArray {
  BlobPointer file;  // Holds the elements or their metadata. Only a join may have none.
  format::StoredTensor tensor;
  std::shared_ptr<const BlobFinder> folder;  // Only for chunks that lie in files of their own.
  std::string version;
  std::vector<BlobPointer> described_by;  // Other files that led here, such as an index of shards.
  std::shared_ptr<const Join> join = {};
};

// What reading one plan takes.
struct ReadCost {
  // Returns the cost of a read that does both.
  ReadCost With(const ReadCost& other) const;

  Demand demand;  // Of one read, were its result small. The memory is beside the result's.

  // Unless it is 0, a read of less than this much of the result wastes work, and a read should end
  // at a seam.
  int64_t band_bytes = 0;

  // Whether reads should follow one another, because each keeps many threads or requests busy, or
  // because the file can only be read in order.
  bool is_serial = false;
};

// What any read of an array takes, so that a join can speak for members that are not open.
struct ReadNeeds {
  void Include(const ReadNeeds& member);

  int64_t worker_bytes = 0;  // For one thread to load a cell.
  int64_t window_bytes = 0;  // For one cell to be on its way.
  Shape chunk_shape;         // The longest sides of any chunk, for the last axes. Empty if flat.
  int join_depth = 0;
  bool is_far = false;
  bool has_weak_version = false;
  bool keeps_files_open = false;
};

// What a read may take of the process.
struct ReadLimits {
  int64_t memory_bytes = 0;
  int threads = 1;
};

// Returns the shape of a tensor whose texts, if it has any, are an axis of characters.
Shape ShapeOfScalars(const TensorSpec& spec);

class ChunkedArray;
class Source;
using SourcePointer = std::shared_ptr<const Source>;

// Thread-safe. Every `plan` here is a slice that was made for layout() and strides().
class Source {
 public:
  static constexpr int64_t kBlockBytes = int64_t{1} << 20U;

  // No state of a file that had ended by `wanted_at` passes Confirm. `caches` may be null unless
  // the array is chunked. Variable text can be read only once it has been measured (text_length.h).
  static absl::StatusOr<SourcePointer> Open(StoredArray array, absl::Time wanted_at,
                                            Caches* caches);

  // `owner` keeps the tensor's bytes alive.
  static SourcePointer InMemory(const TensorView& tensor, std::shared_ptr<const void> owner);

  const Layout& layout() const { return tensor_.layout; }
  const std::string& version() const { return version_; }  // Only a stored source has one.

  // Returns how far apart the addresses of neighbours are. Plans must be made with these.
  PerAxis<int64_t> strides() const;

  // Whether the elements can change while the version stays.
  bool has_weak_version() const;

  // Identifies the descriptor that the source keeps open, or is null. Sources may share one.
  const void* open_file() const;

  // Unless it is empty, reads of one identity should be made together: a chunk is then decoded
  // once, and a stream inflated once.
  std::string_view identity() const;

  // The cost is brief only if it `may_be_brief`, and all that the plan reads seems to be in memory.
  ReadCost CostOf(const Plan& plan, const ReadLimits& limits, bool may_be_brief) const;

  // Returns the places where a read of the plan may end with no waste, in order and at least
  // `spacing` elements apart.
  std::vector<int64_t> SeamsOf(const Plan& plan, int64_t spacing) const;

  // Fails if any file that the array came from may have changed. What a read wrote may be sent only
  // after this has passed.
  absl::Status Confirm() const;

  bool is_far() const;  // Whether reads, and Confirm, may wait for a network.

  ReadNeeds needs() const;

  // The rest is for the reader.

  // Returns whether a kernel can do `copy` from mapped() with no wait.
  bool IsAtHand(const StridedCopy& copy) const;

  // Tells a mapped file how much has been read of it.
  void NoteRead(int64_t scalars) const;

  // Starts bringing into memory what a mapped source needs for the next few ranges of that size.
  void PrefetchAfter(const Plan& plan, ElementRange range) const;

  const Grid& grid() const { return *grid_; }  // A source that is_resident has none.
  const ChunkedArray* chunked() const { return chunked_.get(); }  // Null for a flat array.
  const Join* join() const { return join_.get(); }                // Null for any other array.
  absl::Time wanted_at() const { return wanted_at_; }
  format::ChunkPosition ChunkAt(int64_t cell) const;
  const format::StoredTensor& tensor() const { return tensor_; }

  // A flat array's bytes lie in this file, at tensor().byte_offset.
  const BlobPointer& file() const { return file_; }
  std::span<const std::byte> mapped() const { return mapped_; }  // A flat array's bytes, or none.
  bool is_resident() const { return !grid_; }  // Whether mapped() is in this process's own memory.

  // Returns where the fetched ranges of a flat array may be kept, or null.
  Caches* caches_of_ranges() const { return caches_of_ranges_; }

 private:
  explicit Source(format::StoredTensor tensor) : tensor_(std::move(tensor)) {}

  absl::Status OpenFlat(Caches* caches);
  absl::StatusOr<Grid> GridOfChunks() const;
  ReadCost CostOfFlat(const Plan& plan, const ReadLimits& limits, bool may_be_brief) const;

  ReadCost CostOfJoin(const ReadLimits& limits) const;

  // Whether the first `elements` of the result lie thinly over the file, among those that follow.
  bool IsScattered(const Plan& plan, int64_t elements) const;

  format::StoredTensor tensor_;
  std::string version_;
  absl::Time wanted_at_;
  BlobPointer file_;
  std::vector<BlobPointer> described_by_;
  std::shared_ptr<const void> owner_;
  std::span<const std::byte> mapped_;
  Caches* caches_of_ranges_ = nullptr;
  std::optional<Grid> grid_;
  std::shared_ptr<const ChunkedArray> chunked_;
  std::shared_ptr<const Join> join_;
};

}  // namespace tensorslice
