#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "format/chunking.h"

namespace tensorslice::server {

// One number for each axis of an array.
using Coordinates = PerAxis<int64_t>;

// The arithmetic of a chunked array. It is immutable.
//
// Views of the array are planned over addresses that no memory has: the strides leave a gap after
// each axis, so that no two axes ever merge into one loop, and an address gives its coordinates
// back. Chunks are numbered so that those of one file follow each other.
class ChunkGrid {
 public:
  // Fails if addresses or numbers would overflow.
  static absl::StatusOr<ChunkGrid> Make(const Shape& shape,
                                        std::shared_ptr<const format::Chunking> chunking);

  const format::Chunking& chunking() const { return *chunking_; }
  int64_t chunk_count() const { return chunk_count_; }
  size_t rank() const { return address_strides_.size(); }
  const PerAxis<int64_t>& address_strides() const { return address_strides_; }

  Coordinates CoordinatesOf(int64_t address) const;

  // Returns how the coordinates change from one element's address to another's.
  Coordinates Difference(const Coordinates& from, int64_t to_address) const;

  // Returns what an element's coordinate along `axis` adds to the number of its chunk.
  int64_t NumberPart(size_t axis, int64_t coordinate) const;

  // Returns how many chunks come before this one along each axis.
  Coordinates PositionOf(int64_t chunk) const;

  // The first tells files apart, and the second returns a path within the array's folder.
  int64_t FileOf(int64_t chunk) const { return chunk / chunks_in_a_file_; }
  std::string PathOf(int64_t chunk) const;

  // Returns the entry that leads to the chunk, in the index of its shard of that level.
  int64_t EntryOf(int64_t chunk, size_t level) const;

 private:
  std::shared_ptr<const format::Chunking> chunking_;
  PerAxis<int64_t> address_strides_;
  Shape file_shape_;  // A file has this many chunks along each axis.
  int64_t chunks_in_a_file_ = 1;
  int64_t chunk_count_ = 1;
  PerAxis<int64_t> strides_of_files_;  // These two are of the chunks' numbers.
  PerAxis<int64_t> strides_in_a_file_;
};

}  // namespace tensorslice::server
