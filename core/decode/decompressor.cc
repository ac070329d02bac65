// The compressors, each with the framing that numcodecs or HDF5's filter gives it.
#include <blosc.h>
#include <libdeflate.h>
#include <lz4.h>
#include <zstd.h>

extern "C" {
#include <lzf.h>
#include <szlib.h>
}

#include <algorithm>
#include <climits>
#include <cstring>
#include <utility>
#include <vector>

#include "steps.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/bytes.h"

namespace tensorslice::decode {
namespace {

absl::Status Corrupt(std::string_view compressor,
                     std::string_view detail = "it is corrupt or cut short, or too large") {
  return Error(ErrorReason::kDamagedFile, "%s cannot decompress it: %s", compressor, detail);
}

absl::Status OutOfMemory() {
  return Error(ErrorReason::kOutOfResources, "the server is out of memory");
}

// Takes big-endian lengths, and the bytes that they count, from the front of a chunk.
class Framing {
 public:
  explicit Framing(std::span<const std::byte> bytes) : rest_(bytes) {}

  // Once anything has been missing, these return 0 and nothing.
  uint64_t TakeLength(size_t bytes) {
    uint64_t length = 0;
    for (const std::byte byte : Take(bytes))
      length = length << 8U | std::to_integer<uint64_t>(byte);
    return length;
  }
  std::span<const std::byte> Take(size_t bytes) {
    if (bytes > rest_.size()) return rest_ = {};
    return std::exchange(rest_, rest_.subspan(bytes)).first(bytes);
  }

 private:
  std::span<const std::byte> rest_;
};

bool FillByLz4(std::span<const std::byte> in, std::span<std::byte> out) {
  return in.size() <= INT_MAX && out.size() <= INT_MAX &&
         LZ4_decompress_safe(reinterpret_cast<const char*>(in.data()),
                             reinterpret_cast<char*>(out.data()), static_cast<int>(in.size()),
                             static_cast<int>(out.size())) == std::ssize(out);
}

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
  if (in.size() < sizeof(bytes)) return Corrupt("LZ4");
  std::memcpy(&bytes, in.data(), sizeof(bytes));
  if (bytes < 0 || bytes > std::ssize(out) ||
      !FillByLz4(in.subspan(sizeof(bytes)), out.first(bytes)))
    return Corrupt("LZ4");
  return bytes;
}

absl::StatusOr<int64_t> UndoLzf(std::span<const std::byte> in, std::span<std::byte> out) {
  const unsigned bytes =
      in.empty() ? 0 : lzf_decompress(in.data(), in.size(), out.data(), out.size());
  if (bytes == 0) return Corrupt("LZF");
  return bytes;
}

// A little-endian size comes first. libaec trusts its settings, and pads each line in memory.
absl::StatusOr<int64_t> UndoSzip(const format::Codec& codec, std::span<const std::byte> in,
                                 std::span<std::byte> out) {
  const auto [options, block, bits, line] = codec.settings;
  uint32_t size = 0;
  if (in.size() <= sizeof(size) || block < 2 || block > 64 || block % 2 != 0 || bits == 0 ||
      (bits > 32 && bits != 64) || line < block || line > 128 * block)
    return Corrupt("szip");
  std::memcpy(&size, in.data(), sizeof(size));
  in = in.subspan(sizeof(size));
  SZ_com_t settings{static_cast<int>(options), static_cast<int>(bits), static_cast<int>(block),
                    static_cast<int>(line)};
  size_t bytes = size;
  if (bytes > out.size() ||
      SZ_BufftoBuffDecompress(out.data(), &bytes, in.data(), in.size(), &settings) != SZ_OK)
    return Corrupt("szip");
  return bytes;
}

// The sizes of the whole and of a block come first. A block that would not shrink is left as it is.
absl::StatusOr<int64_t> UndoLz4Blocks(std::span<const std::byte> in, std::span<std::byte> out) {
  Framing framing(in);
  const uint64_t bytes = framing.TakeLength(8);
  const uint64_t block_bytes = framing.TakeLength(4);
  if (bytes > out.size() || block_bytes == 0) return Corrupt("LZ4");
  for (uint64_t at = 0; at < bytes; at += block_bytes) {
    const std::span<std::byte> block = out.subspan(at, std::min(block_bytes, bytes - at));
    const std::span<const std::byte> stored = framing.Take(framing.TakeLength(4));
    if (stored.size() == block.size()) {
      CopyBytes(stored, block.data());
    } else if (!FillByLz4(stored, block)) {
      return Corrupt("LZ4");
    }
  }
  return bytes;
}

}  // namespace

Decompressor::Decompressor() = default;

Decompressor::~Decompressor() {
  libdeflate_free_decompressor(inflater_);
  ZSTD_freeDCtx(zstd_);
}

absl::StatusOr<int64_t> Decompressor::Run(const format::Codec& codec, std::span<const std::byte> in,
                                          ByteRange needed, std::span<std::byte> out) {
  using enum format::Codec::Kind;
  const format::Codec::Kind kind = codec.kind;
  if (kind == kBitshuffle) return UndoBitshuffle(codec, in, needed, out);
  if (kind == kBlosc) return UndoBlosc(in, needed, out);
  if (kind == kJpeg) return UndoJpeg(codec, in, out);
  if (kind == kLz4) return UndoLz4(in, out);
  if (kind == kLz4Blocks) return UndoLz4Blocks(in, out);
  if (kind == kLzf) return UndoLzf(in, out);
  if (kind == kLzw) return UndoLzw(in, out);
  if (kind == kRunLengths) return UndoRunLengths(in, out);
  if (kind == kSzip) return UndoSzip(codec, in, out);
  return kind == kZstd ? UndoZstd(in, out) : Inflate(kind == kGzip, in, out);
}

// A gzip file may be several, one after the other, and each may be padded with zeros. libdeflate
// needs all of its input at once, and then takes a quarter less time than ISA-L.
absl::StatusOr<int64_t> Decompressor::Inflate(bool is_gzip, std::span<const std::byte> in,
                                              std::span<std::byte> out) {
  if (inflater_ == nullptr) inflater_ = libdeflate_alloc_decompressor();
  if (inflater_ == nullptr) return OutOfMemory();
  const auto inflate = is_gzip ? libdeflate_gzip_decompress_ex : libdeflate_zlib_decompress_ex;
  size_t made = 0;
  do {
    size_t taken = 0;
    size_t more = 0;
    if (inflate(inflater_, in.data(), in.size(), out.data() + made, out.size() - made, &taken,
                &more) != LIBDEFLATE_SUCCESS) {
      return Corrupt(is_gzip ? "gzip" : "zlib",
                     "it is corrupt, cut short or too large, or its checksum is wrong");
    }
    made += more;
    in = in.subspan(taken);
    while (!in.empty() && in.front() == std::byte{0}) in = in.subspan(1);
  } while (is_gzip && !in.empty());
  return made;
}

absl::StatusOr<int64_t> Decompressor::UndoZstd(std::span<const std::byte> in,
                                               std::span<std::byte> out) {
  if (zstd_ == nullptr) zstd_ = ZSTD_createDCtx();
  if (zstd_ == nullptr) return OutOfMemory();
  const size_t made = ZSTD_decompressDCtx(zstd_, out.data(), out.size(), in.data(), in.size());
  if (ZSTD_isError(made) != 0) return Corrupt("zstd", ZSTD_getErrorName(made));
  return made;
}

// Bitshuffle works in blocks, which are framed as in UndoLz4Blocks if compressed. The last elements
// that do not make eight are left as they are. Only the blocks that are needed are decoded.
absl::StatusOr<int64_t> Decompressor::UndoBitshuffle(const format::Codec& codec,
                                                     std::span<const std::byte> in,
                                                     ByteRange needed, std::span<std::byte> out) {
  enum Compressor : uint8_t { kNone = 0, kLz4 = 2, kZstd = 3 };
  const uint32_t compressor = codec.settings[1];
  const uint64_t width = codec.shuffled_bytes;
  Framing framing(in);
  const uint64_t bytes = compressor == kNone ? in.size() : framing.TakeLength(8);
  uint64_t block_bytes = compressor == kNone ? codec.settings[0] * width : framing.TakeLength(4);
  if (block_bytes == 0) block_bytes = std::max<uint64_t>(8192 / width / 8 * 8, 128) * width;
  if (bytes > out.size() || block_bytes % (8 * width) != 0) return Corrupt("bitshuffle");
  const uint64_t shuffled_bytes = bytes - bytes % (8 * width);
  std::vector<std::byte> scratch;
  for (uint64_t at = 0; at < shuffled_bytes; at += block_bytes) {
    const uint64_t size = std::min(block_bytes, shuffled_bytes - at);
    std::span<const std::byte> planes =
        framing.Take(compressor == kNone ? size : framing.TakeLength(4));
    if (planes.empty()) return Corrupt("bitshuffle");
    if (std::cmp_less_equal(at + size, needed.begin) || std::cmp_greater_equal(at, needed.end))
      continue;
    if (compressor != kNone) {
      scratch.resize(size);
      if (compressor == kLz4
              ? !FillByLz4(planes, scratch)
              : compressor != kZstd || UndoZstd(planes, scratch).value_or(0) != std::ssize(scratch))
        return Corrupt("bitshuffle");
      planes = scratch;
    }
    GatherBits(planes, width, &out[at]);
  }
  const std::span<const std::byte> last = framing.Take(bytes - shuffled_bytes);
  CopyBytes(last, out.subspan(shuffled_bytes).data());
  return shuffled_bytes + last.size();
}

}  // namespace tensorslice::decode
