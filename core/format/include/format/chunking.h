// How a tensor is cut into chunks of one shape, and how those are encoded and found.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "budget/cache.h"
#include "format/element_type.h"
#include "storage/blob.h"
#include "tensorslice/layout.h"

namespace tensorslice::format {

// The limits of a decoded chunk, and of a shard's index.
inline constexpr int64_t kMaxChunkBytes = (int64_t{2} << 30U) - (64 << 10);
inline constexpr int64_t kMaxShardIndexBytes = int64_t{256} << 20U;

// One step that a chunk went through when it was written.
struct Codec {
  enum class Kind : uint8_t {
    // Compressors, and others whose output has no fixed size.
    kBitshuffle,
    kBlosc,
    kGzip,
    kJpeg,
    kLz4,
    kLz4Blocks,
    kLzf,
    kLzw,         // As TIFF has it.
    kRunLengths,  // TIFF's PackBits.
    kSzip,
    kVariableText,  // A count, and then each element as its size and its bytes.
    kZlib,
    kZstd,
    // Checksums of four bytes.
    kAdler32,
    kCrc32,
    kCrc32c,
    kFletcher32,
    // Rearrangements of bytes or bits.
    kPackBits,
    kPackedRows,     // Samples of any number of bits, the highest first. A row fills whole bytes.
    kRowByteDeltas,  // TIFF's predictor 3, for floats.
    kRowDeltas,      // TIFF's predictor 2.
    kShortChunk,     // The chunk's end is left out, where that lies beyond the array.
    kShuffle,
    // Conversions of elements, from the type `decoded` to the type `encoded`.
    kCast,
    kDelta,
    kScaleAndOffset,
  };

  // The rows of an image.
  struct Rows {
    int64_t samples = 0;  // Of a row.
    int64_t samples_of_a_pixel = 1;
    int64_t bits = 8;  // Of a sample.
  };

  bool compresses() const { return kind <= Kind::kZstd; }
  bool is_checksum() const { return kind >= Kind::kAdler32 && kind <= Kind::kFletcher32; }
  bool converts() const { return kind >= Kind::kCast; }

  Kind kind = Kind::kBlosc;
  std::optional<int64_t> decoded_bytes;  // Unknown if a compressor came before.
  bool checksum_is_first = false;
  int64_t shuffled_bytes = 1;  // The width of the elements that were shuffled.
  StoredType decoded;
  StoredType encoded;
  double scale = 1;
  double offset = 0;
  std::array<uint32_t, 4> settings{};  // Szip's or bitshuffle's, in HDF5's order.
  Rows rows;
  int64_t least_bytes = 0;          // Of a short chunk.
  bool is_luma_and_chroma = false;  // Whether JPEG's colours are to become red, green and blue.
  std::string tables;               // What all of JPEG's chunks share.
};

// Where one chunk lies in its file.
struct ChunkPlace {
  ByteRange range;
  uint64_t skipped_codecs = 0;  // Bit i is set if the writer left out codec i.
};

// How many chunks come before one along each axis of its array.
using ChunkPosition = PerAxis<int64_t>;

// Says where the chunks of one array lie: in the array's own file, or in files of a folder. A
// chunked format implements this, and the reader does the rest. Thread-safe.
class ChunkIndex {
 public:
  virtual ~ChunkIndex() = default;

  // Returns a place within `file` for each chunk, or no value for one that was never written. All
  // of the chunks belong to that file. The call may block, and keep what it learns in `cache`.
  virtual absl::StatusOr<std::vector<std::optional<ChunkPlace>>> Locate(
      const Blob& file, std::span<const ChunkPosition> chunks, Cache& cache) const = 0;

  // Tells the array from the others that its own file describes.
  virtual uint64_t id() const { return 0; }

  // The rest is only for chunks in a folder.

  // Returns how many chunks a file holds along `axis`.
  virtual int64_t ChunksInAFile(size_t /*axis*/) const { return 1; }

  // Returns the path of a chunk's file within the folder.
  virtual std::string PathOf(const ChunkPosition& /*chunk*/) const { return ""; }

  // Returns the part of a file that Locate reads, or no value if a file is just one chunk.
  virtual std::optional<Portion> TableOfAFile() const { return std::nullopt; }

  // Returns a finder that takes the paths of PathOf, or null if the chunks lie in `file`, the
  // array's own. An array without a `folder` may also have a finder, which makes its chunks from
  // the file. The index must outlive the finder.
  virtual std::shared_ptr<const BlobFinder> FilesOf(
      const BlobPointer& /*file*/, std::shared_ptr<const BlobFinder> folder) const {
    return folder;
  }
};

// A chunk is a box of *records*. A record is one element, unless the tensor is a field of it: the
// tensor may then have further axes, which lie within each record.
struct Chunking {
  // Returns a chunking of row-major chunks, which has no codec and no index yet.
  static absl::StatusOr<Chunking> Of(const TensorSpec& chunk);

  // Whether each element has a length of its own, and is padded to one that must be measured.
  bool has_variable_text() const {
    return !codecs.empty() && codecs.front().kind == Codec::Kind::kVariableText;
  }

  int64_t RecordCount() const {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
  }

  Shape shape;                    // Of one chunk. Chunks at the edges are stored whole.
  PerAxis<int64_t> byte_strides;  // Within a decoded chunk, for each axis of the tensor.
  int64_t bytes = 0;
  int64_t widest_bytes = 0;  // No step's output was larger, unless a compressor made it so.

  // Each record of a chunk that is absent starts with these bytes, and goes on with zeros. Variable
  // text has its UTF-8 here until it is measured.
  std::string fill;
  bool fill_is_missing_value = false;
  std::vector<Codec> codecs;  // In the order in which the writer applied them.
  std::shared_ptr<const ChunkIndex> index;

  Shape written_shape = {};                // If it has a rank, the records beyond it are the fill.
  std::optional<Shape> listed_shape = {};  // If set, what the file has in place of `shape`.
};

}  // namespace tensorslice::format
