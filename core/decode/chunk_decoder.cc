#include "decode/chunk_decoder.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "steps.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::decode {
namespace {

using format::Codec;

// No compressor makes its input much larger.
int64_t MaxEncodedBytes(const format::Chunking& chunking) {
  return chunking.widest_bytes + chunking.widest_bytes / 8 + 4096;
}

bool Transforms(const Codec& codec) { return !codec.is_checksum(); }

}  // namespace

absl::Status WrongSize(int64_t bytes, int64_t expected) {
  return Error(ErrorReason::kDamagedFile, "it holds %d bytes where it should have %d", bytes,
               expected);
}

ChunkDecoder::ChunkDecoder(const format::Chunking& chunking, const Backend& backend)
    : chunking_(chunking), backend_(backend), decompressor_(std::make_unique<Decompressor>()) {}

ChunkDecoder::~ChunkDecoder() = default;

// Blosc takes three of its blocks, which are at most the chunk, and seldom above 2 MiB.
int64_t ChunkDecoder::MemoryBytes(const format::Chunking& chunking) {
  if (chunking.codecs.empty()) return 0;
  const int64_t buffers =
      std::any_of(chunking.codecs.begin() + 1, chunking.codecs.end(), Transforms) ? 2 : 1;
  const bool has_blosc = std::ranges::count(chunking.codecs, Codec::Kind::kBlosc, &Codec::kind) > 0;
  return buffers * MaxEncodedBytes(chunking) + Decompressor::kMemoryBytes +
         (has_blosc ? 3 * std::min<int64_t>(chunking.widest_bytes, 2 << 20) : 0);
}

bool ChunkDecoder::DecodesInPart(const format::Chunking& chunking) {
  return chunking.codecs.empty() || chunking.codecs.front().kind == Codec::Kind::kBlosc;
}

absl::Status ChunkDecoder::Decode(const format::HeaderSource& file, ByteRange stored,
                                  ByteRange needed, std::span<std::byte> chunk) {
  assert(std::ssize(chunk) == chunking_.bytes);
  const std::vector<Codec>& codecs = chunking_.codecs;
  if (codecs.empty()) {
    if (stored.size() != chunking_.bytes) return WrongSize(stored.size(), chunking_.bytes);
    return file.ReadInto(stored.begin + needed.begin, chunk.subspan(needed.begin, needed.size()));
  }
  if (stored.size() == 0) return Error(ErrorReason::kDamagedFile, "it is empty");
  if (stored.size() > MaxEncodedBytes(chunking_))
    return Error(ErrorReason::kDamagedFile, "it has %d bytes, far more than a chunk of %d takes",
                 stored.size(), chunking_.bytes);
  next_buffer_ = 0;
  TS_ASSIGN_OR_RETURN(std::span<std::byte> bytes, NextBuffer(stored.size()));
  TS_RETURN_IF_ERROR(file.ReadInto(stored.begin, bytes));
  for (size_t i = codecs.size(); i-- > 0;) {
    const Codec& codec = codecs[i];
    const int64_t room = codec.decoded_bytes.value_or(MaxEncodedBytes(chunking_));
    if (codec.is_checksum()) {
      TS_ASSIGN_OR_RETURN(bytes, StripChecksum(codec, bytes));
    } else if (i == 0) {
      TS_ASSIGN_OR_RETURN(bytes, Undo(codec, bytes, needed, chunk));
    } else {
      TS_ASSIGN_OR_RETURN(const std::span<std::byte> out, NextBuffer(room));
      TS_ASSIGN_OR_RETURN(bytes, Undo(codec, bytes, {0, room}, out));
    }
    if (codec.decoded_bytes && std::ssize(bytes) != room) return WrongSize(std::ssize(bytes), room);
  }
  if (bytes.data() != chunk.data()) std::ranges::copy(bytes, chunk.begin());
  return absl::OkStatus();
}

absl::StatusOr<std::span<std::byte>> ChunkDecoder::NextBuffer(int64_t bytes) {
  Buffer& buffer = buffers_[std::exchange(next_buffer_, 1 - next_buffer_)];
  if (std::ssize(buffer.bytes()) < bytes) {
    buffer = {};
    TS_ASSIGN_OR_RETURN(buffer,
                        Buffer::Allocate(std::min(bytes + bytes / 2, MaxEncodedBytes(chunking_))));
  }
  return buffer.bytes().first(bytes);
}

absl::StatusOr<std::span<std::byte>> ChunkDecoder::Undo(const Codec& codec, std::span<std::byte> in,
                                                        ByteRange needed,
                                                        std::span<std::byte> out) {
  if (codec.compresses()) {
    TS_ASSIGN_OR_RETURN(const int64_t bytes, decompressor_->Run(codec.kind, in, needed, out));
    return out.first(bytes);
  }
  if (codec.kind == Codec::Kind::kShuffle) {
    if (!codec.decoded_bytes) out = out.first(std::min(in.size(), out.size()));
    TS_RETURN_IF_ERROR(Unshuffle(codec.shuffled_bytes, in, out, backend_));
  } else {
    TS_RETURN_IF_ERROR(codec.converts() ? ConvertElements(codec, in, out) : UnpackBits(in, out));
  }
  return out;
}

}  // namespace tensorslice::decode
