// How a tensor is cut into chunks of one shape, and how those are encoded and found.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorslice/layout.h"

namespace tensorslice::format {

// These hold for a chunk once it is decoded, and for a shard's index.
inline constexpr int64_t kMaxChunkBytes = (int64_t{2} << 30U) - (64 << 10);
inline constexpr int64_t kMaxShardIndexBytes = int64_t{256} << 20U;

struct StoredType {
  DataType type = DataType::kUint8;
  std::endian byte_order = std::endian::little;
};

// One step that a chunk went through when it was written.
struct Codec {
  enum class Kind : uint8_t {
    // These compress.
    kBitshuffle,
    kBlosc,
    kGzip,
    kLz4,
    kLz4Blocks,
    kLzf,
    kSzip,
    kZlib,
    kZstd,
    // These add a checksum of four bytes.
    kAdler32,
    kCrc32,
    kCrc32c,
    kFletcher32,
    // These rearrange bytes or bits.
    kPackBits,
    kShuffle,
    // These turn elements of the type `decoded` into ones of the type `encoded`.
    kCast,
    kDelta,
    kScaleAndOffset,
  };

  bool compresses() const { return kind <= Kind::kZstd; }
  bool is_checksum() const { return kind >= Kind::kAdler32 && kind <= Kind::kFletcher32; }
  bool converts() const { return kind >= Kind::kCast; }

  Kind kind = Kind::kBlosc;
  std::optional<int64_t> decoded_bytes;  // It is unknown if a compressor came before.
  bool checksum_is_first = false;
  int64_t shuffled_bytes = 1;  // This is the width of the elements that were shuffled.
  StoredType decoded;
  StoredType encoded;
  double scale = 1;
  double offset = 0;
  std::array<uint32_t, 4> settings{};  // These are szip's or bitshuffle's, in HDF5's order.
};

// A shard holds a box of chunks, or of smaller shards, and an index with the offset and size of
// each.
struct Sharding {
  Shape counts;                    // The box has this many along each axis.
  PerAxis<int64_t> index_strides;  // These count entries of the index.
  int64_t index_bytes = 0;
  std::endian index_byte_order = std::endian::little;
  bool index_is_first = false;
  bool index_has_crc32c = false;
};

struct Chunking {
  Shape shape;                    // This is of one chunk. Those at the edges are stored whole.
  PerAxis<int64_t> byte_strides;  // These hold within a decoded chunk.
  int64_t bytes = 0;
  int64_t widest_bytes = 0;          // No step's output was larger, unless a compressor made it so.
  std::array<std::byte, 16> fill{};  // A chunk that is absent is all this, which is little-endian.
  bool fill_is_missing_value = false;
  std::vector<Codec> codecs;        // They are in the order in which they were applied.
  std::vector<Sharding> shardings;  // The outermost comes first.

  // The file of a chunk, or of an outermost shard, is named by its coordinates after the prefix.
  std::string key_prefix;
  char key_separator = '.';
  bool separator_is_unstated = false;  // If so, the separator may also be '/'.

  // If set, the chunks lie in the metadata's own file, in the dataset that has this address.
  std::optional<uint64_t> hdf5_dataset = {};

  // If it has a rank, the elements beyond it are `stored_fill`, which is in their byte order.
  Shape written_shape = {};
  std::array<std::byte, 16> stored_fill{};
};

}  // namespace tensorslice::format
