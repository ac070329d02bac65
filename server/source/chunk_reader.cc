#include "chunk_reader.h"

#include <utility>

namespace tensorslice::server {

using decode::ByteRange;

absl::StatusOr<std::span<const std::byte>> ChunkReader::Read(
    int64_t chunk, absl::FunctionRef<ByteRange()> needed) {
  const format::Chunking& chunking = array_.grid.chunking();
  if (const int64_t number = array_.grid.FileOf(chunk); number != file_.number)
    file_ = {number, array_.grid.PathOf(chunk)};
  held_ = array_.resources.chunks.Find<Decoded>(array_.KeyOf(chunk));
  if (held_ != nullptr && IsCurrent(*held_)) {
    ++array_.resources.counts.found_in_cache;
    return held_->bytes.bytes();
  }
  held_ = nullptr;
  TS_ASSIGN_OR_RETURN(const std::optional<ByteRange> stored, Locate(chunk));
  if (!stored) return std::span<const std::byte>();
  if (keeps_) TS_RETURN_IF_ERROR(DecodeIntoCache(chunk, *stored));
  if (held_ != nullptr) return held_->bytes.bytes();
  if (scratch_.bytes().empty()) {
    TS_ASSIGN_OR_RETURN(scratch_, Buffer::Allocate(chunking.bytes));
  }
  const ByteRange wanted =
      decode::ChunkDecoder::DecodesInPart(chunking) ? needed() : ByteRange{0, chunking.bytes};
  TS_RETURN_IF_ERROR(Decode(chunk, *stored, wanted, scratch_.bytes()));
  return scratch_.bytes();
}

bool ChunkReader::IsCurrent(const Decoded& decoded) {
  if (!file_.fingerprint) file_.fingerprint = array_.files->FingerprintOf(file_.path);
  return decoded.fingerprint == *file_.fingerprint;
}

absl::StatusOr<std::optional<ByteRange>> ChunkReader::Locate(int64_t chunk) {
  if (!file_.blob) {
    TS_ASSIGN_OR_RETURN(file_.blob, array_.files->Open(file_.path));
    file_.fingerprint = *file_.blob != nullptr ? (*file_.blob)->description().fingerprint : "";
  }
  if (*file_.blob == nullptr) return std::nullopt;
  const Blob& blob = **file_.blob;
  const std::vector<format::Sharding>& shardings = array_.grid.chunking().shardings;
  file_.indexes.resize(shardings.size());
  std::optional<ByteRange> place = ByteRange{0, blob.description().size};
  for (size_t level = 0; place && level < shardings.size(); ++level) {
    auto& [shard, index] = file_.indexes[level];
    if (index == nullptr || shard.begin != place->begin || shard.end != place->end) {
      shard = *place;
      const std::string key = absl::StrFormat("%s shard %d %d %d %d", array_.fingerprint,
                                              file_.number, level, shard.begin, shard.end);
      const auto read = [&](const format::HeaderSource& file) {
        return decode::ShardIndex::Read(file, *place, shardings[level]);
      };
      TS_ASSIGN_OR_RETURN(index,
                          ParseOnce<decode::ShardIndex>(array_.resources.headers, key, blob, read));
    }
    absl::StatusOr<std::optional<ByteRange>> found = index->Find(array_.grid.EntryOf(chunk, level));
    if (!found.ok()) return Blame(chunk, found.status());
    place = *found;
  }
  return place;
}

absl::Status ChunkReader::DecodeIntoCache(int64_t chunk, ByteRange stored) {
  const int64_t bytes = array_.grid.chunking().bytes;
  std::optional<absl::Status> decoding;
  const auto make = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Decoded> {
    TS_RETURN_IF_ERROR(reserve(bytes));
    TS_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(bytes));
    decoding = Decode(chunk, stored, {0, bytes}, buffer.bytes());
    TS_RETURN_IF_ERROR(*decoding);
    return Decoded{*file_.fingerprint, std::move(buffer)};
  };
  const auto is_current = [this](const Decoded& decoded) { return IsCurrent(decoded); };
  held_ =
      array_.resources.chunks.Get<Decoded>(array_.KeyOf(chunk), is_current, make).value_or(nullptr);
  if (held_ != nullptr && !decoding) ++array_.resources.counts.found_in_cache;
  return decoding.value_or(absl::OkStatus());
}

absl::Status ChunkReader::Decode(int64_t chunk, ByteRange stored, ByteRange needed,
                                 std::span<std::byte> out) {
  const Blob& blob = **file_.blob;
  const format::HeaderSource file(blob.description().size,
                                  [&](int64_t offset, std::span<std::byte> bytes) {
                                    return blob.ReadAt(offset, bytes, stop_);
                                  });
  ++array_.resources.counts.read;
  const absl::Status status = decoder_.Decode(file, stored, needed, out);
  TS_RETURN_IF_ERROR(blob.Verify());
  if (!status.ok()) return Blame(chunk, status);
  ++array_.resources.counts.decoded;
  return absl::OkStatus();
}

absl::Status ChunkReader::Blame(int64_t chunk, const absl::Status& error) const {
  const std::string file = Quote((*file_.blob)->description().path);
  if (array_.grid.chunking().shardings.empty()) return WithContext(error, "the chunk " + file);
  return WithContext(error, absl::StrFormat("the chunk %s in the shard %s",
                                            FormatShape(array_.grid.PositionOf(chunk)), file));
}

}  // namespace tensorslice::server
