#include "zarr_index.h"

#include <isa-l/crc.h>

#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "format/parse_once.h"

namespace tensorslice::format::zarr {
namespace {

// The index of one shard, which has an offset and a size for each entry.
using ShardTable = std::vector<uint64_t>;

absl::StatusOr<ShardTable> ReadShardTable(const HeaderSource& file, ByteRange shard,
                                          const Sharding& sharding) {
  const int64_t bytes = sharding.index_bytes;
  if (shard.size() < bytes)
    return Error(ErrorReason::kDamagedFile, "the shard has %d bytes, and its index alone takes %d",
                 shard.size(), bytes);
  TS_RETURN_IF_ERROR(file.Reserve(bytes));
  ShardTable table(bytes / sizeof(uint64_t) + 1);  // The last field has room for a checksum.
  TS_RETURN_IF_ERROR(file.ReadInto(sharding.index_is_first ? shard.begin : shard.end - bytes,
                                   std::as_writable_bytes(std::span(table)).first(bytes)));
  if (sharding.index_has_crc32c && ~crc32_iscsi(reinterpret_cast<unsigned char*>(table.data()),
                                                static_cast<int>(bytes) - 4, ~0U) != table.back())
    return Error(ErrorReason::kDamagedFile, "the checksum of the shard's index is wrong");
  if (sharding.index_byte_order == std::endian::big) {
    for (uint64_t& field : table) field = __builtin_bswap64(field);
  }
  return table;
}

// Returns a range within the shard, or no value if what the entry stands for is absent.
absl::StatusOr<std::optional<ByteRange>> FindInShard(const ShardTable& table, int64_t entry,
                                                     ByteRange shard) {
  const uint64_t offset = table[2 * entry];
  const uint64_t bytes = table[2 * entry + 1];
  if (offset == UINT64_MAX && bytes == UINT64_MAX) return std::nullopt;
  if (const auto size = static_cast<uint64_t>(shard.size());
      offset > size || bytes > size - offset) {
    return Error(ErrorReason::kDamagedFile,
                 "the shard's index puts %d bytes at %d, outside the shard's %d", bytes, offset,
                 size);
  }
  return ByteRange{0, static_cast<int64_t>(bytes)}.ShiftedBy(shard.begin +
                                                             static_cast<int64_t>(offset));
}

enum class Nesting : uint8_t { kUnknown, kFlat, kNested };

// Finds the chunk "0.1" also as "0/1". Across a network both are asked for at once, but only until
// an answer has shown which kind the array has.
class NestingFinder final : public BlobFinder {
 public:
  NestingFinder(std::shared_ptr<const BlobFinder> folder, std::atomic<Nesting>& known)
      : folder_(std::move(folder)), known_(known) {}

  PendingPointer<BlobPointer> StartOpen(const std::string& path, Portion portion) const override {
    const Nesting nesting = is_far() ? known_.load() : Nesting::kUnknown;
    if (nesting != Nesting::kUnknown)
      return folder_->StartOpen(nesting == Nesting::kNested ? Nested(path) : path, portion);
    const auto await_either = [this, flat = folder_->StartOpen(path, portion),
                               nested = folder_->StartOpen(Nested(path), portion)] {
      for (const auto& opening : {flat, nested}) {
        if (opening->Await().value_or(nullptr) == nullptr) continue;
        known_ = opening == flat ? Nesting::kFlat : Nesting::kNested;
        return opening->Await();
      }
      return flat->Await().ok() ? nested->Await() : flat->Await();
    };
    return Deferred<BlobPointer>(/*is_quick=*/false, await_either);
  }

  std::string FingerprintOf(const std::string& path) const override {
    const std::string flat = folder_->FingerprintOf(path);
    return flat.empty() ? folder_->FingerprintOf(Nested(path)) : flat;
  }

  std::string location() const override { return folder_->location(); }
  absl::Status ConfirmSince(absl::Time time) const override { return folder_->ConfirmSince(time); }
  bool can_change() const override { return folder_->can_change(); }
  bool is_local() const override { return folder_->is_local(); }
  bool is_far() const override { return folder_->is_far(); }
  const void* open_file() const override { return folder_->open_file(); }

 private:
  static std::string Nested(const std::string& path) {
    return absl::StrReplaceAll(path, {{".", "/"}});
  }

  const std::shared_ptr<const BlobFinder> folder_;
  std::atomic<Nesting>& known_;
};

class ZarrIndex final : public ChunkIndex {
 public:
  explicit ZarrIndex(ChunkFiles files) : files_(std::move(files)) {}

  absl::StatusOr<std::vector<std::optional<ChunkPlace>>> Locate(
      const Blob& file, std::span<const ChunkPosition> chunks, Cache& cache) const override {
    std::vector<std::optional<ChunkPlace>> places;
    for (const ChunkPosition& chunk : chunks) {
      TS_ASSIGN_OR_RETURN(places.emplace_back(), LocateOne(file, chunk, cache));
    }
    return places;
  }

  int64_t ChunksInAFile(size_t axis) const override { return ChunksInAShard(0, axis); }

  std::string PathOf(const ChunkPosition& chunk) const override {
    std::string path = files_.prefix;
    for (size_t axis = 0; axis < chunk.size(); ++axis) {
      if (!path.empty()) path += files_.separator;
      absl::StrAppend(&path, chunk[axis] / ChunksInAFile(axis));
    }
    return path.empty() ? "0" : path;
  }

  std::optional<Portion> TableOfAFile() const override {
    if (files_.shardings.empty()) return std::nullopt;
    const Sharding& outermost = files_.shardings.front();
    return (outermost.index_is_first ? Portion::First : Portion::Last)(outermost.index_bytes);
  }

  std::shared_ptr<const BlobFinder> FilesOf(
      const BlobPointer& /*file*/, std::shared_ptr<const BlobFinder> folder) const override {
    if (!files_.may_be_nested) return folder;
    return std::make_shared<const NestingFinder>(std::move(folder), nesting_);
  }

 private:
  // Past the last level, a shard stands for one chunk.
  int64_t ChunksInAShard(size_t level, size_t axis) const {
    int64_t count = 1;
    for (; level < files_.shardings.size(); ++level) count *= files_.shardings[level].counts[axis];
    return count;
  }

  absl::StatusOr<std::optional<ChunkPlace>> LocateOne(const Blob& file, const ChunkPosition& chunk,
                                                      Cache& cache) const {
    ByteRange place{0, file.description().size};
    for (size_t level = 0; level < files_.shardings.size(); ++level) {
      const Sharding& sharding = files_.shardings[level];
      const std::string key =
          absl::StrCat(file.description().fingerprint, " shard ", place.begin, " ", place.end, " ",
                       sharding.index_bytes, sharding.index_is_first ? " first" : " last",
                       sharding.index_byte_order == std::endian::big ? " big" : " little");
      const auto read = [&](const HeaderSource& bytes) {
        return ReadShardTable(bytes, place, sharding);
      };
      TS_ASSIGN_OR_RETURN(const auto table, ParseOnce<ShardTable>(cache, key, file, read));
      int64_t entry = 0;
      for (size_t axis = 0; axis < chunk.size(); ++axis) {
        entry += chunk[axis] / ChunksInAShard(level + 1, axis) % sharding.counts[axis] *
                 sharding.index_strides[axis];
      }
      const auto found = FindInShard(*table, entry, place);
      if (!found.ok()) {
        return WithContext(found.status(),
                           absl::StrFormat("the chunk %s in the shard %s", FormatShape(chunk),
                                           Quote(file.description().path)));
      }
      if (!*found) return std::nullopt;
      place = **found;
    }
    return ChunkPlace{place};
  }

  const ChunkFiles files_;
  mutable std::atomic<Nesting> nesting_ = Nesting::kUnknown;
};

}  // namespace

std::shared_ptr<const ChunkIndex> MakeChunkIndex(ChunkFiles files) {
  return std::make_shared<const ZarrIndex>(std::move(files));
}

}  // namespace tensorslice::format::zarr
