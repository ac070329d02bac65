// The compressors that only HDF5 has, each with the framing that its filter gives it.
#include <lz4.h>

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
#include "tensorslice/internal/bytes.h"

namespace tensorslice::decode {
namespace {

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

// `planes` has, for each bit of an element, that bit of all elements, whose count 8 divides. Eight
// planes' bytes make a square of bits, which three swaps transpose.
void GatherBits(std::span<const std::byte> planes, size_t width, std::byte* out) {
  const size_t plane_bytes = planes.size() / width / 8;
  for (size_t byte = 0; byte < width; ++byte, planes = planes.subspan(8 * plane_bytes)) {
    for (size_t group = 0; group < plane_bytes; ++group) {
      uint64_t square = 0;
      for (size_t bit = 0; bit < 8; ++bit)
        square |= std::to_integer<uint64_t>(planes[bit * plane_bytes + group]) << (8 * bit);
      const auto swap = [&square](uint64_t mask, unsigned distance) {
        const uint64_t differing = (square ^ square >> distance) & mask;
        square ^= differing ^ differing << distance;
      };
      swap(0x00AA00AA00AA00AA, 7);
      swap(0x0000CCCC0000CCCC, 14);
      swap(0x00000000F0F0F0F0, 28);
      for (size_t element = 0; element < 8; ++element)
        out[(8 * group + element) * width + byte] = static_cast<std::byte>(square >> (8 * element));
    }
  }
}

}  // namespace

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

// Bitshuffle works in blocks, which are framed as above if they are compressed. The last elements
// that do not make eight are left as they are.
absl::StatusOr<int64_t> Decompressor::UndoBitshuffle(const format::Codec& codec,
                                                     std::span<const std::byte> in,
                                                     std::span<std::byte> out) {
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
