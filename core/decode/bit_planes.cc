// Bitshuffle keeps one *plane* for each bit of an element. Undoing that is two transpositions: of
// the bits of eight planes, which gives whole bytes, and of those bytes, which puts them in order.
// Both work on vectors of the width that every processor has, and already outrun the decompressors.
#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "steps.h"

namespace tensorslice::decode {
namespace {

using ByteVector [[gnu::vector_size(16)]] = uint8_t;
using WordVector [[gnu::vector_size(16)]] = uint64_t;
using Octet = std::array<WordVector, 8>;

// Bit i of a byte of rows[j] changes places with bit j of that byte of rows[i].
[[gnu::always_inline]] inline void TransposeBits(Octet& rows) {
  constexpr std::array<uint64_t, 3> kMasks = {0x5555555555555555, 0x3333333333333333,
                                              0x0F0F0F0F0F0F0F0F};
#pragma GCC unroll 3
  for (unsigned round = 0; round < kMasks.size(); ++round) {
    const unsigned distance = 1U << round;
#pragma GCC unroll 8
    for (unsigned low = 0; low < rows.size(); ++low) {
      if ((low & distance) != 0) continue;
      const WordVector differing = (rows[low] >> distance ^ rows[low + distance]) & kMasks[round];
      rows[low + distance] ^= differing;
      rows[low] ^= differing << distance;
    }
  }
}

// Afterwards, word i of the 16 has byte i of each row.
[[gnu::always_inline]] inline void TransposeBytes(Octet& rows) {
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    const Octet before = rows;
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      const auto a = std::bit_cast<ByteVector>(before[i]);
      const auto b = std::bit_cast<ByteVector>(before[i + 4]);
      rows[2 * i] = std::bit_cast<WordVector>(
          __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23));
      rows[2 * i + 1] = std::bit_cast<WordVector>(__builtin_shufflevector(
          a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31));
    }
  }
}

// Takes `count` bytes of each plane, at most a vector. Each stands for a group of eight elements.
// `places` has room for a vector for each byte of a group.
[[gnu::always_inline]] inline void GatherGroups(const std::byte* planes, size_t plane_bytes,
                                                size_t width, size_t count, WordVector* places,
                                                std::byte* out) {
  Octet rows{};
  for (size_t byte = 0; byte < width; ++byte) {
#pragma GCC unroll 8
    for (size_t bit = 0; bit < 8; ++bit)
      std::memcpy(&rows[bit], planes + (8 * byte + bit) * plane_bytes, count);
    TransposeBits(rows);
#pragma GCC unroll 8
    for (size_t element = 0; element < 8; ++element) places[element * width + byte] = rows[element];
  }
  for (size_t word = 0; word < width; ++word) {
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; ++i) rows[i] = places[8 * word + i];
    TransposeBytes(rows);
#pragma GCC unroll 16
    for (size_t group = 0; group < count; ++group) {
      const uint64_t bytes = rows[group / 2][group % 2];
      std::memcpy(out + 8 * (group * width + word), &bytes, sizeof(bytes));
    }
  }
}

}  // namespace

void GatherBits(std::span<const std::byte> planes, size_t width, std::byte* out) {
  constexpr size_t kGroups = sizeof(WordVector);
  const size_t plane_bytes = planes.size() / width / 8;
  if (plane_bytes == 0) return;
  std::vector<WordVector> places(8 * width);
  size_t at = 0;
  for (; at + kGroups <= plane_bytes; at += kGroups)
    GatherGroups(&planes[at], plane_bytes, width, kGroups, places.data(), out + 8 * width * at);
  if (const size_t rest = plane_bytes % kGroups; rest > 0)
    GatherGroups(&planes[at], plane_bytes, width, rest, places.data(), out + 8 * width * at);
}

}  // namespace tensorslice::decode
