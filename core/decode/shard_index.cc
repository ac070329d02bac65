#include "decode/shard_index.h"

#include <span>

#include "steps.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::decode {

absl::StatusOr<ShardIndex> ShardIndex::Read(const format::HeaderSource& file, ByteRange shard,
                                            const format::Sharding& sharding) {
  const int64_t bytes = sharding.index_bytes;
  if (shard.size() < bytes)
    return Error(ErrorReason::kDamagedFile, "the shard has %d bytes, and its index alone takes %d",
                 shard.size(), bytes);
  TS_RETURN_IF_ERROR(file.Reserve(bytes));
  ShardIndex index;
  index.shard_ = shard;
  index.fields_.resize(bytes / sizeof(uint64_t) + 1);  // The last has room for a checksum.
  const std::span<std::byte> stored = std::as_writable_bytes(std::span(index.fields_)).first(bytes);
  TS_RETURN_IF_ERROR(
      file.ReadInto(sharding.index_is_first ? shard.begin : shard.end - bytes, stored));
  if (sharding.index_has_crc32c &&
      !StripChecksum({.kind = format::Codec::Kind::kCrc32c}, stored).ok())
    return Error(ErrorReason::kDamagedFile, "the checksum of the shard's index is wrong");
  if (sharding.index_byte_order == std::endian::big) {
    for (uint64_t& field : index.fields_) field = __builtin_bswap64(field);
  }
  return index;
}

absl::StatusOr<std::optional<ByteRange>> ShardIndex::Find(int64_t entry) const {
  const uint64_t offset = fields_[2 * entry];
  const uint64_t bytes = fields_[2 * entry + 1];
  if (offset == UINT64_MAX && bytes == UINT64_MAX) return std::nullopt;
  if (const auto size = static_cast<uint64_t>(shard_.size());
      offset > size || bytes > size - offset) {
    return Error(ErrorReason::kDamagedFile,
                 "the shard's index puts %d bytes at %d, outside the shard's %d", bytes, offset,
                 size);
  }
  const int64_t begin = shard_.begin + static_cast<int64_t>(offset);
  return ByteRange{begin, begin + static_cast<int64_t>(bytes)};
}

}  // namespace tensorslice::decode
