// Where Zarr keeps chunks: each in a file that its position names, or many in one such file, a
// shard.
#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "format/chunking.h"

namespace tensorslice::format::zarr {

// A shard holds a box of chunks, or of smaller shards, and an index with the offset and size of
// each.
struct Sharding {
  Shape counts;                    // The box has this many along each axis.
  PerAxis<int64_t> index_strides;  // In entries of the index.
  int64_t index_bytes = 0;
  std::endian index_byte_order = std::endian::little;
  bool index_is_first = false;
  bool index_has_crc32c = false;
};

struct ChunkFiles {
  // A file is named by its position among the files, after the prefix.
  std::string prefix;
  char separator = '.';

  // Version 2 got a key for its separator late. Before that a store could nest chunks in folders,
  // and nothing in the metadata said so.
  bool may_be_nested = false;

  std::vector<Sharding> shardings;  // The outermost comes first.
};

std::shared_ptr<const ChunkIndex> MakeChunkIndex(ChunkFiles files);

}  // namespace tensorslice::format::zarr
