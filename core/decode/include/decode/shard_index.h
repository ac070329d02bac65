#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "decode/chunk_decoder.h"

namespace tensorslice::decode {

// Says where in its file each chunk of one Zarr shard lies. It is thread-safe.
class ShardIndex {
 public:
  // `shard` lies within `file`.
  static absl::StatusOr<ShardIndex> Read(const format::HeaderSource& file, ByteRange shard,
                                         const format::Sharding& sharding);

  // Returns a range within the shard, or no value if the chunk at that entry is absent.
  absl::StatusOr<std::optional<ByteRange>> Find(int64_t entry) const;

 private:
  ByteRange shard_;
  std::vector<uint64_t> fields_;  // Each entry has an offset and a size.
};

}  // namespace tensorslice::decode
