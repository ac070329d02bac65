#include "decode/chunk_decoder.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <utility>

#include "steps.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/bytes.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::decode {
namespace {

using format::Codec;

bool Transforms(const Codec& codec) { return !codec.is_checksum(); }

// Undoes a codec whose output has a known size.
absl::Status Rearrange(const Codec& codec, std::span<std::byte> in, std::span<std::byte> out,
                       const Backend& backend) {
  switch (codec.kind) {
    case Codec::Kind::kPackBits:
      return UnpackBits(in, out);
    case Codec::Kind::kPackedRows:
      return UnpackRows(codec, in, out);
    case Codec::Kind::kRowByteDeltas:
      return UndoRowByteDeltas(codec, in, out, backend);
    case Codec::Kind::kRowDeltas:
      return UndoRowDeltas(codec, in, out);
    case Codec::Kind::kShortChunk:
      return PadChunk(codec, in, out);
    case Codec::Kind::kShuffle:
      return Unshuffle(codec.shuffled_bytes, in, out, backend);
    default:
      return ConvertElements(codec, in, out);
  }
}

}  // namespace

absl::Status WrongSize(int64_t bytes, int64_t expected) {
  return Error(ErrorReason::kDamagedFile, "it holds %d bytes where it should have %d", bytes,
               expected);
}

ChunkDecoder::ChunkDecoder(const Backend& backend)
    : backend_(backend), decompressor_(std::make_unique<Decompressor>()) {}

ChunkDecoder::~ChunkDecoder() = default;

// No compressor makes its input much larger, except for the frames around very small blocks, and
// those of images on noise.
int64_t ChunkDecoder::MaxEncodedBytes(const format::Chunking& chunking) {
  const bool has_frames = std::ranges::any_of(chunking.codecs, [](const Codec& codec) {
    return codec.kind == Codec::Kind::kBitshuffle || codec.kind == Codec::Kind::kLz4Blocks;
  });
  const bool may_swell = std::ranges::any_of(chunking.codecs, [](const Codec& codec) {
    return codec.kind == Codec::Kind::kJpeg || codec.kind == Codec::Kind::kLzw ||
           codec.kind == Codec::Kind::kRunLengths;
  });
  const int64_t bytes = chunking.widest_bytes;
  return bytes + (may_swell ? bytes : bytes / 8) + 4096 +
         (has_frames ? std::min<int64_t>(2 * bytes, 4 << 20) : 0);
}

// Blosc takes three of its blocks, which are at most the chunk, and seldom above 2 MiB. Szip, JPEG
// and bitshuffle can take the whole chunk again.
int64_t ChunkDecoder::MemoryBytes(const format::Chunking& chunking) {
  if (chunking.codecs.empty()) return 0;
  const int64_t buffers =
      std::any_of(chunking.codecs.begin() + 1, chunking.codecs.end(), Transforms) ? 2 : 1;
  const auto uses = [&](Codec::Kind kind) {
    return std::ranges::count(chunking.codecs, kind, &Codec::kind);
  };
  return (buffers + 2 * uses(Codec::Kind::kSzip) + uses(Codec::Kind::kBitshuffle) +
          uses(Codec::Kind::kJpeg)) *
             MaxEncodedBytes(chunking) +
         Decompressor::kMemoryBytes +
         3 * uses(Codec::Kind::kBlosc) * std::min<int64_t>(chunking.widest_bytes, 2 << 20);
}

bool ChunkDecoder::DecodesInPart(const format::Chunking& chunking) {
  return chunking.codecs.empty() || chunking.codecs.front().kind == Codec::Kind::kBlosc ||
         chunking.codecs.front().kind == Codec::Kind::kBitshuffle;
}

absl::Status ChunkDecoder::Decode(const format::Chunking& chunking,
                                  const format::HeaderSource& file, ByteRange stored,
                                  ByteRange needed, std::span<std::byte> chunk,
                                  uint64_t skipped_codecs) {
  assert(std::ssize(chunk) == chunking.bytes);
  const size_t first = std::countr_one(skipped_codecs);
  if (first >= chunking.codecs.size()) {
    if (stored.size() != chunking.bytes) return WrongSize(stored.size(), chunking.bytes);
    return file.ReadInto(stored.begin + needed.begin, chunk.subspan(needed.begin, needed.size()));
  }
  TS_ASSIGN_OR_RETURN(const std::span<std::byte> bytes,
                      UndoFrom(first, chunking, file, stored, needed, chunk, skipped_codecs));
  if (bytes.size() != chunk.size()) return WrongSize(std::ssize(bytes), chunking.bytes);
  if (bytes.data() != chunk.data()) CopyBytes(bytes, chunk.data());
  return absl::OkStatus();
}

// Not every compressor says how much it has taken in, so each try gets more room than the last.
absl::StatusOr<int64_t> ChunkDecoder::MeasureText(format::Chunking chunking,
                                                  const format::HeaderSource& file,
                                                  ByteRange stored) {
  constexpr int64_t kGrowth = 8;
  const int64_t count = chunking.RecordCount();
  const bool is_compressed = std::ranges::count_if(chunking.codecs, &Codec::compresses) > 1;
  const int64_t least = std::min(stored.size() + count, format::kMaxChunkBytes);
  const int64_t most = std::min(is_compressed ? std::max<int64_t>(4096 * least, 64 << 20) : least,
                                format::kMaxChunkBytes);
  int64_t reserved = 0;
  for (int64_t room = kGrowth * least;; room *= kGrowth) {
    chunking.widest_bytes = std::min(room, most);
    TS_RETURN_IF_ERROR(file.Reserve(MemoryBytes(chunking) - reserved));
    reserved = MemoryBytes(chunking);
    const auto bytes = UndoFrom(1, chunking, file, stored, {}, {}, /*skipped_codecs=*/0);
    if (bytes.ok()) return LongestText(chunking.codecs.front().decoded.type, *bytes, count);
    if (room >= most || !absl::IsDataLoss(bytes.status())) return bytes.status();
  }
}

absl::StatusOr<std::span<std::byte>> ChunkDecoder::UndoFrom(
    size_t first, const format::Chunking& chunking, const format::HeaderSource& file,
    ByteRange stored, ByteRange needed, std::span<std::byte> chunk, uint64_t skipped_codecs) {
  const std::vector<Codec>& codecs = chunking.codecs;
  if (stored.size() == 0) return Error(ErrorReason::kDamagedFile, "it is empty");
  if (stored.size() > MaxEncodedBytes(chunking))
    return Error(ErrorReason::kDamagedFile, "it has %d bytes, far more than a chunk of %d takes",
                 stored.size(), chunking.bytes);
  next_buffer_ = 0;
  // A compressor leaves its input as it is, so that need not be a copy.
  const std::span<const std::byte> at_hand = file.BytesAtHand(stored.begin, stored.size());
  std::span<std::byte> bytes(const_cast<std::byte*>(at_hand.data()), at_hand.size());
  if (bytes.empty() || skipped_codecs != 0 || !codecs.back().compresses()) {
    TS_ASSIGN_OR_RETURN(bytes, NextBuffer(chunking, stored.size()));
    TS_RETURN_IF_ERROR(file.ReadInto(stored.begin, bytes));
  }
  for (size_t i = codecs.size(); i-- > first;) {
    if ((skipped_codecs >> i & 1U) != 0) continue;
    const Codec& codec = codecs[i];
    const int64_t room = codec.decoded_bytes.value_or(MaxEncodedBytes(chunking));
    if (codec.is_checksum()) {
      TS_ASSIGN_OR_RETURN(bytes, StripChecksum(codec, bytes));
    } else if (i == first && !chunk.empty()) {
      TS_ASSIGN_OR_RETURN(bytes, Undo(codec, bytes, needed, chunk));
    } else {
      TS_ASSIGN_OR_RETURN(const std::span<std::byte> out, NextBuffer(chunking, room));
      TS_ASSIGN_OR_RETURN(bytes, Undo(codec, bytes, {0, room}, out));
    }
    if (codec.decoded_bytes && std::ssize(bytes) != room) return WrongSize(std::ssize(bytes), room);
  }
  return bytes;
}

absl::StatusOr<std::span<std::byte>> ChunkDecoder::NextBuffer(const format::Chunking& chunking,
                                                              int64_t bytes) {
  Buffer& buffer = buffers_[std::exchange(next_buffer_, 1 - next_buffer_)];
  if (std::ssize(buffer.bytes()) < bytes) {
    buffer = {};
    TS_ASSIGN_OR_RETURN(buffer,
                        Buffer::Allocate(std::min(bytes + bytes / 2, MaxEncodedBytes(chunking))));
  }
  return buffer.bytes().first(bytes);
}

absl::StatusOr<std::span<std::byte>> ChunkDecoder::Undo(const Codec& codec, std::span<std::byte> in,
                                                        ByteRange needed,
                                                        std::span<std::byte> out) {
  if (codec.kind == Codec::Kind::kVariableText) {
    TS_RETURN_IF_ERROR(PadTexts(codec.decoded, in, out));
    return out;
  }
  if (codec.compresses()) {
    TS_ASSIGN_OR_RETURN(const int64_t bytes, decompressor_->Run(codec, in, needed, out));
    return out.first(bytes);
  }
  if (!codec.decoded_bytes && codec.kind == Codec::Kind::kShuffle)
    out = out.first(std::min(in.size(), out.size()));
  TS_RETURN_IF_ERROR(Rearrange(codec, in, out, backend_));
  return out;
}

}  // namespace tensorslice::decode
