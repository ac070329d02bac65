#include <blosc.h>
#include <isa-l/igzip_lib.h>
#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "steps.h"
#include "tensorslice/error.h"

namespace tensorslice::decode {
namespace {

// Decodes only the blocks that are needed.
absl::StatusOr<int64_t> UndoBlosc(std::span<const std::byte> in, ByteRange needed,
                                  std::span<std::byte> out) {
  size_t bytes = 0;
  if (blosc_cbuffer_validate(in.data(), in.size(), &bytes) != 0 || bytes > out.size())
    return Corrupt("Blosc");
  size_t width = 0;
  int flags = 0;
  blosc_cbuffer_metainfo(in.data(), &width, &flags);
  const bool is_whole = bytes != out.size() || width == 0 || needed.begin % width != 0 ||
                        needed.end % width != 0 || needed.size() > std::ssize(out) / 4 * 3;
  const int made =
      is_whole ? blosc_decompress_ctx(in.data(), out.data(), bytes, /*numinternalthreads=*/1)
               : blosc_getitem(in.data(), static_cast<int>(needed.begin / width),
                               static_cast<int>(needed.size() / width), &out[needed.begin]);
  if (made != (is_whole ? static_cast<int64_t>(bytes) : needed.size())) return Corrupt("Blosc");
  return bytes;
}

// numcodecs puts the size in front of one LZ4 block.
absl::StatusOr<int64_t> UndoLz4(std::span<const std::byte> in, std::span<std::byte> out) {
  int32_t bytes = 0;
  if (in.size() < sizeof(bytes) || in.size() > INT_MAX) return Corrupt("LZ4");
  std::memcpy(&bytes, in.data(), sizeof(bytes));
  in = in.subspan(sizeof(bytes));
  if (bytes < 0 || bytes > std::ssize(out) ||
      LZ4_decompress_safe(reinterpret_cast<const char*>(in.data()),
                          reinterpret_cast<char*>(out.data()), static_cast<int>(in.size()),
                          bytes) != bytes)
    return Corrupt("LZ4");
  return bytes;
}

}  // namespace

absl::Status Corrupt(std::string_view compressor, std::string_view detail) {
  return Error(ErrorReason::kDamagedFile, "%s cannot decompress it: %s", compressor, detail);
}

Decompressor::Decompressor() = default;
Decompressor::~Decompressor() { ZSTD_freeDCtx(zstd_); }

absl::StatusOr<int64_t> Decompressor::Run(const format::Codec& codec, std::span<std::byte> in,
                                          ByteRange needed, std::span<std::byte> out) {
  using enum format::Codec::Kind;
  const format::Codec::Kind kind = codec.kind;
  if (kind == kBitshuffle) return UndoBitshuffle(codec, in, out);
  if (kind == kBlosc) return UndoBlosc(in, needed, out);
  if (kind == kLz4) return UndoLz4(in, out);
  if (kind == kLz4Blocks) return UndoLz4Blocks(in, out);
  if (kind == kLzf) return UndoLzf(in, out);
  if (kind == kSzip) return UndoSzip(codec, in, out);
  return kind == kZstd ? UndoZstd(in, out) : Inflate(kind == kGzip, in, out);
}

// A gzip file may be several, one after the other, and each may be padded with zeros.
absl::StatusOr<int64_t> Decompressor::Inflate(bool is_gzip, std::span<std::byte> in,
                                              std::span<std::byte> out) {
  if (inflater_ == nullptr) inflater_ = std::make_unique<inflate_state>();
  inflate_state& state = *inflater_;
  int64_t made = 0;
  do {
    isal_inflate_init(&state);
    state.crc_flag = is_gzip ? ISAL_GZIP : ISAL_ZLIB;
    state.next_in = reinterpret_cast<uint8_t*>(in.data());
    state.avail_in = in.size();
    state.next_out = reinterpret_cast<uint8_t*>(out.data()) + made;
    state.avail_out = out.size() - made;
    const int outcome = isal_inflate_stateless(&state);
    if (outcome == ISAL_INCORRECT_CHECKSUM)
      return Corrupt(is_gzip ? "gzip" : "zlib", "its checksum is wrong");
    if (outcome != ISAL_DECOMP_OK || state.block_state != ISAL_BLOCK_FINISH ||
        state.avail_in >= in.size())
      return Corrupt(is_gzip ? "gzip" : "zlib");
    made = std::ssize(out) - state.avail_out;
    in = in.last(state.avail_in);
    while (!in.empty() && in.front() == std::byte{0}) in = in.subspan(1);
  } while (is_gzip && !in.empty());
  return made;
}

absl::StatusOr<int64_t> Decompressor::UndoZstd(std::span<const std::byte> in,
                                               std::span<std::byte> out) {
  if (zstd_ == nullptr) zstd_ = ZSTD_createDCtx();
  if (zstd_ == nullptr) return Error(ErrorReason::kOutOfResources, "the server is out of memory");
  const size_t made = ZSTD_decompressDCtx(zstd_, out.data(), out.size(), in.data(), in.size());
  if (ZSTD_isError(made) != 0) return Corrupt("zstd", ZSTD_getErrorName(made));
  return made;
}

}  // namespace tensorslice::decode
