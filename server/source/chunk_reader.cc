#include "chunk_reader.h"

#include <algorithm>
#include <utility>

namespace tensorslice::server {

using decode::ByteRange;

absl::StatusOr<std::span<const std::byte>> ChunkReader::Read(
    int64_t chunk, const SuppliedChunk* supplied, absl::FunctionRef<ByteRange()> needed) {
  const format::Chunking& chunking = array_.grid.chunking();
  held_ = nullptr;
  TS_ASSIGN_OR_RETURN(SuppliedChunk found, supplied != nullptr ? *supplied : Find(chunk));
  held_ = std::move(found.decoded);
  if (held_ != nullptr) {
    ++array_.resources.counts.found_in_cache;
    return held_->bytes.bytes();
  }
  if (found.stored.blob == nullptr) return std::span<const std::byte>();
  if (keeps_) TS_RETURN_IF_ERROR(DecodeIntoCache(chunk, found.stored));
  if (held_ != nullptr) return held_->bytes.bytes();
  if (scratch_.bytes().empty()) {
    TS_ASSIGN_OR_RETURN(scratch_, Buffer::Allocate(chunking.bytes));
  }
  const ByteRange wanted =
      decode::ChunkDecoder::DecodesInPart(chunking) ? needed() : ByteRange{0, chunking.bytes};
  TS_RETURN_IF_ERROR(Decode(chunk, found.stored, wanted, scratch_.bytes()));
  return scratch_.bytes();
}

absl::StatusOr<SuppliedChunk> ChunkReader::Find(int64_t chunk) {
  std::shared_ptr<const DecodedChunk> decoded = array_.FindDecoded(chunk);
  if (decoded != nullptr &&
      (!array_.can_change() || decoded->fingerprint == locator_.FingerprintOf(chunk)))
    return SuppliedChunk{std::move(decoded)};
  TS_ASSIGN_OR_RETURN(StoredChunk stored, locator_.Locate(chunk));
  return SuppliedChunk{nullptr, std::move(stored)};
}

absl::Status ChunkReader::DecodeIntoCache(int64_t chunk, const StoredChunk& stored) {
  const int64_t bytes = array_.grid.chunking().bytes;
  const std::string& fingerprint = stored.blob->description().fingerprint;
  std::optional<absl::Status> decoding;
  const auto make = [&](const Cache::Reserve& reserve) -> absl::StatusOr<DecodedChunk> {
    TS_RETURN_IF_ERROR(reserve(bytes));
    TS_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(bytes));
    decoding = Decode(chunk, stored, {0, bytes}, buffer.bytes());
    TS_RETURN_IF_ERROR(*decoding);
    return DecodedChunk{fingerprint, std::move(buffer)};
  };
  const auto is_current = [&](const DecodedChunk& kept) { return kept.fingerprint == fingerprint; };
  held_ = array_.resources.chunks.Get<DecodedChunk>(array_.KeyOf(chunk), is_current, make)
              .value_or(nullptr);
  if (held_ != nullptr && !decoding) ++array_.resources.counts.found_in_cache;
  return decoding.value_or(absl::OkStatus());
}

absl::Status ChunkReader::Decode(int64_t chunk, const StoredChunk& stored, ByteRange needed,
                                 std::span<std::byte> out) {
  const Blob& blob = *stored.blob;
  const format::HeaderSource file(blob.description().size,
                                  [&](int64_t offset, std::span<std::byte> bytes) {
                                    return blob.ReadAt(offset, bytes, stop_);
                                  });
  ++array_.resources.counts.read;
  const absl::Status status =
      decoder_.Decode(file, stored.range, needed, out, stored.skipped_codecs);
  TS_RETURN_IF_ERROR(blob.Verify());
  if (!status.ok()) return array_.Blame(chunk, blob, status);
  ++array_.resources.counts.decoded;
  return FillUnwritten(chunk, out);
}

absl::Status ChunkReader::FillUnwritten(int64_t chunk, std::span<std::byte> out) const {
  const format::Chunking& chunking = array_.grid.chunking();
  for (size_t axis = 0; axis < chunking.written_shape.size(); ++axis) {
    const int64_t written = std::max<int64_t>(
        chunking.written_shape[axis] - array_.grid.PositionOf(chunk)[axis] * chunking.shape[axis],
        0);
    if (written >= chunking.shape[axis]) continue;
    Transfer fill{.copy = {static_cast<int>(chunking.byte_strides.back())},
                  .constant = chunking.stored_fill.data()};
    for (size_t i = 0; i < chunking.shape.size(); ++i)
      fill.AppendAxis({chunking.shape[i] - (i == axis ? written : 0)}, chunking.byte_strides[i]);
    TS_RETURN_IF_ERROR(backend_.Apply(
        fill, {}, out.subspan(written * chunking.byte_strides[axis], fill.OutBytes())));
  }
  return absl::OkStatus();
}

}  // namespace tensorslice::server
